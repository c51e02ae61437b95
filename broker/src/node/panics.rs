//! A task or a thread that panics would leave a node that sends heartbeats and does not do its work.

use std::io;
use std::sync::{LazyLock, Once};

use tokio::sync::watch;

static LAST_PLACE: LazyLock<watch::Sender<String>> = LazyLock::new(watch::Sender::default);

/// Ends at the first panic after the call, on any thread of the process.
pub(super) fn next() -> impl Future<Output = io::Error> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            LAST_PLACE.send_replace(panic.location().map(ToString::to_string).unwrap_or_default());
        }));
    });
    let mut places = LAST_PLACE.subscribe();
    async move {
        let _ = places.changed().await;
        io::Error::other(format!("it has a bug: a thread panicked at {}", *places.borrow()))
    }
}
