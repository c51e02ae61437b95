//! Gives a librdkafka client each token for OAUTHBEARER, as soon as there is one.
//!
//! librdkafka's own callback for that is looked at once a second, which is too late for a short token.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use chronik_client::ExposeSecret;
use chronik_client::oauth::Token;
use parking_lot::Mutex;
use rdkafka::bindings as c;
use tokio::task::AbortHandle;

use crate::driver::ControlClient;

struct Receiver {
    client: *mut c::rd_kafka_t,
    /// Names and values by turns.
    extensions: Vec<CString>,
}

// SAFETY: librdkafka's handles may be used from any thread.
unsafe impl Send for Receiver {}

impl Receiver {
    fn give(&self, token: &Token) {
        let Ok(value) = CString::new(token.value.expose_secret()) else { return };
        let expiry_ms = token.expires_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
        let mut extensions: Vec<*const c_char> = self.extensions.iter().map(|text| text.as_ptr()).collect();
        let mut complaint = [0; 256];
        // SAFETY: the client is alive for as long as the feed holds this, and librdkafka copies the strings.
        let code = unsafe {
            c::rd_kafka_oauthbearer_set_token(
                self.client,
                value.as_ptr(),
                expiry_ms,
                c"chronik-bench".as_ptr(),
                extensions.as_mut_ptr(),
                extensions.len(),
                complaint.as_mut_ptr(),
                complaint.len(),
            )
        };
        if code != super::signals::OK {
            // Its own words may quote the token.
            tracing::warn!("librdkafka does not take the token, or its extensions");
        }
    }
}

pub(super) struct TokenFeed {
    receiver: Arc<Mutex<Option<Receiver>>>,
    task: AbortHandle,
}

impl TokenFeed {
    /// `None` if the login takes no token.
    ///
    /// # Safety
    /// `client` outlives the feed.
    pub(super) unsafe fn start(control: &ControlClient, client: *mut c::rd_kafka_t) -> Option<Self> {
        let mut tokens = control.client.connector().tokens()?.clone();
        let texts = tokens.extensions().iter().flat_map(|(name, value)| [name, value]);
        let receiver = Receiver { client, extensions: texts.filter_map(|text| CString::new(&**text).ok()).collect() };
        if let Ok(token) = tokens.current() {
            receiver.give(&token);
        }
        let receiver = Arc::new(Mutex::new(Some(receiver)));
        let shared = Arc::clone(&receiver);
        let task = control.runtime.spawn(async move {
            while let Some(token) = tokens.renewed().await {
                if let Some(receiver) = &*shared.lock() {
                    receiver.give(&token);
                }
            }
        });
        Some(Self { receiver, task: task.abort_handle() })
    }
}

impl Drop for TokenFeed {
    fn drop(&mut self) {
        *self.receiver.lock() = None;
        self.task.abort();
    }
}

/// A client, and the tokens that it needs.
pub(super) struct WithTokens<C> {
    /// It goes before the client does.
    _feed: Option<TokenFeed>,
    client: C,
}

impl<C> WithTokens<C> {
    pub(super) fn new<X: rdkafka::ClientContext>(
        control: &ControlClient,
        client: C,
        inner: fn(&C) -> &rdkafka::client::Client<X>,
    ) -> Self {
        // SAFETY: `client` owns the handle wherever it is moved, and is dropped after the feed.
        Self { _feed: unsafe { TokenFeed::start(control, inner(&client).native_ptr()) }, client }
    }
}

impl<C> std::ops::Deref for WithTokens<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.client
    }
}
