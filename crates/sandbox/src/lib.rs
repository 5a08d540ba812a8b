//! Boxes: mount plan, namespaces, confinement, quotas and lifecycle.
