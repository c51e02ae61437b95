//! Lets a client die as its process would: its connections end, and it makes no new ones. librdkafka has no call for
//! that but the one that destroys the client.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::ffi::{c_char, c_int, c_void};
use std::os::fd::BorrowedFd;

use parking_lot::Mutex;
use rdkafka::bindings as c;
use rustix::net::{Shutdown, shutdown};

use super::signals::Context;

#[derive(Debug, Default)]
struct State {
    open: BTreeSet<c_int>,
    is_cut: bool,
}

#[derive(Debug, Default)]
pub(super) struct Sockets(Mutex<State>);

impl Sockets {
    pub(super) fn set_cut(&self, is_cut: bool) {
        let mut state = self.0.lock();
        state.is_cut = is_cut;
        for socket in state.open.iter().filter(|_| is_cut) {
            // SAFETY: a socket is closed only after it has been taken out of the set, under this lock.
            let _ = shutdown(unsafe { BorrowedFd::borrow_raw(*socket) }, Shutdown::Both);
        }
    }
}

/// # Safety
/// The configuration is alive, and its opaque will be a `Context` that has `Sockets`.
pub(super) unsafe fn watch(config: *mut c::rd_kafka_conf_t) {
    // SAFETY: the caller's word.
    unsafe {
        c::rd_kafka_conf_set_connect_cb(config, Some(on_connect));
        c::rd_kafka_conf_set_closesocket_cb(config, Some(on_close));
    }
}

/// # Safety
/// `opaque` is the calling client's.
unsafe fn sockets<'a>(opaque: *mut c_void) -> &'a Sockets {
    // SAFETY: the context outlives its client.
    &unsafe { &*opaque.cast::<Context>() }.0.sockets
}

/// Gives 0 or an error's number. The socket does not block.
unsafe extern "C" fn on_connect(
    socket: c_int,
    address: *const libc::sockaddr,
    length: c_int,
    _: *const c_char,
    opaque: *mut c_void,
) -> c_int {
    // SAFETY: librdkafka passes the client's opaque.
    let mut state = unsafe { sockets(opaque) }.0.lock();
    if state.is_cut {
        return libc::ECONNREFUSED;
    }
    state.open.insert(socket);
    // SAFETY: librdkafka passes an open socket, and an address of that length.
    match unsafe { libc::connect(socket, address, length as libc::socklen_t) } {
        0 => 0,
        _ => std::io::Error::last_os_error().raw_os_error().filter(|code| *code != libc::EINPROGRESS).unwrap_or(0),
    }
}

unsafe extern "C" fn on_close(socket: c_int, opaque: *mut c_void) -> c_int {
    // SAFETY: librdkafka passes the client's opaque, and a socket that it is done with.
    unsafe {
        sockets(opaque).0.lock().open.remove(&socket);
        libc::close(socket)
    }
}
