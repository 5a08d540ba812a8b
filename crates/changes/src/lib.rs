//! What a box changed, and committing it to the host.
