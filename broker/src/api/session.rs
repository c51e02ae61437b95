//! What a connection knows of its client: the listener, the login, the client id, and whether it is throttled.

use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::config::Listener;
use crate::security::{Login, Principal};

/// What reaches each request.
pub(super) struct Caller {
    pub(super) principal: Arc<Principal>,
    pub(super) client_id: Arc<str>,
    pub(super) listener: Arc<Listener>,
    /// Until then, no further request of the connection is begun.
    muted_until: Arc<Mutex<Option<Instant>>>,
}

impl Caller {
    pub(super) fn mute_until(&self, end: Instant) {
        let mut muted_until = self.muted_until.lock();
        *muted_until = Some(end).max(*muted_until);
    }
}

pub(crate) struct Session {
    peer: IpAddr,
    caller: Arc<Caller>,
    /// `None` on a listener without SASL.
    pub(super) login: Option<Login>,
    /// After version 0 of SaslHandshake, a login's messages come without Kafka's headers.
    pub(super) has_bare_tokens: bool,
}

impl Session {
    /// `certified` is the name in the client's certificate. A SASL login takes its place.
    pub(crate) fn new(listener: Arc<Listener>, peer: IpAddr, certified: Option<&str>) -> Self {
        let login = listener.sasl.clone().map(Login::new);
        let principal = Arc::new(Principal::new(certified.filter(|_| login.is_none()), peer));
        let caller = Arc::new(Caller { principal, client_id: "".into(), listener, muted_until: Arc::default() });
        Self { peer, caller, login, has_bare_tokens: false }
    }

    fn change_caller(&mut self, principal: Arc<Principal>, client_id: Arc<str>) {
        let (listener, muted_until) = (Arc::clone(&self.caller.listener), Arc::clone(&self.caller.muted_until));
        self.caller = Arc::new(Caller { principal, client_id, listener, muted_until });
    }

    /// For a request with this client id.
    pub(super) fn caller(&mut self, client_id: &[u8]) -> Arc<Caller> {
        if self.caller.client_id.as_bytes() != client_id {
            self.change_caller(Arc::clone(&self.caller.principal), String::from_utf8_lossy(client_id).into());
        }
        Arc::clone(&self.caller)
    }

    /// Call this after each step of a login.
    pub(super) fn adopt_login(&mut self, now: std::time::Instant) {
        if let Some(user) = self.login.as_ref().and_then(|login| login.user(now)) {
            self.change_caller(Arc::new(Principal::new(Some(user), self.peer)), Arc::clone(&self.caller.client_id));
        }
    }

    pub(super) fn is_logged_in(&self) -> bool {
        self.login.as_ref().is_none_or(|login| login.user(std::time::Instant::now()).is_some())
    }

    pub(super) fn awaits_bare_token(&self) -> bool {
        self.has_bare_tokens && self.login.as_ref().is_some_and(Login::is_under_way)
    }

    /// It has yet to log in for the first time, and so gets little time and memory.
    pub(crate) fn is_stranger(&self) -> bool {
        self.login.as_ref().is_some_and(|login| !login.has_succeeded_once())
    }

    /// The connection ends once the refusal has been sent.
    pub(crate) fn is_refused(&self) -> bool {
        self.login.as_ref().is_some_and(Login::is_refused)
    }

    pub(crate) fn muted_until(&self) -> Option<Instant> {
        let mut muted_until = self.caller.muted_until.lock();
        muted_until.take_if(|end| *end <= Instant::now());
        *muted_until
    }
}
