//! Giving up long work once nobody needs its result.

use std::sync::Arc;
use std::{fmt, io};

/// A question that long work asks between its steps. The default is never to give up.
#[derive(Clone, Default)]
pub struct Cancellation(Option<Arc<dyn Fn() -> bool + Send + Sync>>);

impl Cancellation {
    pub fn when(is_requested: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(is_requested)))
    }

    pub fn is_requested(&self) -> bool {
        self.0.as_ref().is_some_and(|is_requested| is_requested())
    }

    /// Fails if it is requested.
    pub fn check(&self) -> io::Result<()> {
        if self.is_requested() { Err(io::Error::other("the work was cancelled")) } else { Ok(()) }
    }
}

impl fmt::Debug for Cancellation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Cancellation").field(&self.is_requested()).finish()
    }
}
