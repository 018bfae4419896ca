//! What is committed, when, and to which topic.
