//! Records that a broker refuses, and the records beside them.
