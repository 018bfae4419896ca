//! What reaches the application, and the alarms that it hears.
