//! Terminal and network at the edge of a box.
