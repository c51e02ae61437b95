//! A library for `LD_PRELOAD` that makes a process's disk slow for the logs of topics named `case-…`.
//!
//! While the file `$SLOW_DISK_FILE` exists, a call waits as many milliseconds as that file has bytes. The call is
//! `write` if `$SLOW_DISK_CALL` says so, as for Kafka, which does not flush; otherwise it is a flush.

use std::ffi::{c_char, c_int, c_void};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs, mem, thread};

type Write = unsafe extern "C" fn(c_int, *const c_void, usize) -> isize;
type Flush = unsafe extern "C" fn(c_int) -> c_int;

unsafe extern "C" {
    fn dlsym(handle: isize, name: *const c_char) -> *mut c_void;
}

const NEXT_LIBRARY: isize = -1;
static FILE: LazyLock<Option<PathBuf>> = LazyLock::new(|| env::var_os("SLOW_DISK_FILE").map(PathBuf::from));
static DELAYS_WRITES: LazyLock<bool> = LazyLock::new(|| env::var("SLOW_DISK_CALL").is_ok_and(|call| call == "write"));
// SAFETY: these are the C library's functions of those names, which have those types.
static WRITE: LazyLock<Write> = LazyLock::new(|| unsafe { mem::transmute(dlsym(NEXT_LIBRARY, c"write".as_ptr())) });
static FLUSH: LazyLock<Flush> = LazyLock::new(|| unsafe { mem::transmute(dlsym(NEXT_LIBRARY, c"fdatasync".as_ptr())) });

fn wait(descriptor: c_int) -> Option<()> {
    let millis = fs::metadata(FILE.as_ref()?).ok()?.len();
    let path = fs::read_link(format!("/proc/self/fd/{descriptor}")).ok()?;
    let is_log = path.extension()? == "log" && path.parent()?.file_name()?.to_str()?.starts_with("case-");
    is_log.then(|| thread::sleep(Duration::from_millis(millis)))
}

/// # Safety
/// As for the C library's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn write(descriptor: c_int, bytes: *const c_void, count: usize) -> isize {
    if *DELAYS_WRITES {
        wait(descriptor);
    }
    unsafe { WRITE(descriptor, bytes, count) }
}

/// # Safety
/// As for the C library's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fdatasync(descriptor: c_int) -> c_int {
    wait(descriptor);
    unsafe { FLUSH(descriptor) }
}
