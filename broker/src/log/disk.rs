//! All that a log asks of storage, and the real file system behind it.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::file_format::at;

pub(crate) trait Disk: Send + Sync {
    fn open(&self, path: &Path, create: bool) -> io::Result<Arc<dyn DiskFile>>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    fn create_dir(&self, dir: &Path) -> io::Result<()>;
    /// Fails unless the directory is empty.
    fn remove_dir(&self, dir: &Path) -> io::Result<()>;
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
}

pub(crate) trait DiskFile: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn read(&self, into: &mut [u8], position: u64) -> io::Result<()>;
    fn write(&self, bytes: &[u8], position: u64) -> io::Result<()>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;

    /// False if reading this would have to wait for the disk. Where that cannot be told, it is read.
    fn read_cached(&self, into: &mut [u8], position: u64) -> io::Result<bool> {
        self.read(into, position).map(|()| true)
    }

    /// Says how many of the bytes the socket took.
    fn send(&self, socket: BorrowedFd<'_>, position: u64, length: usize) -> io::Result<usize> {
        let mut bytes = vec![0; length.min(256 << 10)];
        self.read(&mut bytes, position)?;
        Ok(rustix::io::write(socket, &bytes)?)
    }
}

/// A file that the disk may close at any time, and that is opened again when it is needed.
pub(super) struct Handle {
    pub(super) path: PathBuf,
    file: Option<Weak<dyn DiskFile>>,
}

impl Handle {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, file: None }
    }

    pub(super) fn get(&mut self, disk: &dyn Disk) -> io::Result<Arc<dyn DiskFile>> {
        if let Some(file) = self.file.as_ref().and_then(Weak::upgrade) {
            return Ok(file);
        }
        let file = disk.open(&self.path, self.file.is_none())?;
        self.file = Some(Arc::downgrade(&file));
        Ok(file)
    }
}

/// The file system, with a bound on open files: the one opened longest ago is closed first.
pub(crate) struct RealDisk {
    max_open: usize,
    open: Mutex<VecDeque<(PathBuf, Arc<File>)>>,
}

impl RealDisk {
    pub(crate) fn new(max_open: usize) -> Self {
        Self { max_open, open: Mutex::default() }
    }

    fn close(&self, path: &Path) {
        self.open.lock().retain(|(open, _)| open.as_os_str() != path.as_os_str());
    }
}

impl Disk for RealDisk {
    fn open(&self, path: &Path, create: bool) -> io::Result<Arc<dyn DiskFile>> {
        let file = File::options().read(true).write(true).create(create).truncate(false).open(path);
        let file = Arc::new(file.map_err(at(path))?);
        let mut open = self.open.lock();
        if open.len() >= self.max_open {
            open.pop_front();
        }
        open.push_back((path.to_owned(), Arc::clone(&file)));
        Ok(file)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.close(path);
        match fs::remove_file(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(at(path)(error)),
            _ => Ok(()),
        }
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.close(from);
        self.close(to);
        fs::rename(from, to).map_err(at(from))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(dir).map_err(at(dir))?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        fs::create_dir_all(dir).map_err(at(dir))
    }

    fn remove_dir(&self, dir: &Path) -> io::Result<()> {
        fs::remove_dir(dir).map_err(at(dir))
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        File::open(dir)?.sync_all()
    }
}

impl DiskFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read(&self, into: &mut [u8], position: u64) -> io::Result<()> {
        self.read_exact_at(into, position)
    }

    fn write(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        self.write_all_at(bytes, position)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    #[cfg(target_os = "linux")]
    fn read_cached(&self, into: &mut [u8], position: u64) -> io::Result<bool> {
        match rustix::io::preadv2(self, &mut [io::IoSliceMut::new(into)], position, rustix::io::ReadWriteFlags::NOWAIT)
        {
            Ok(count) => Ok(count == into.len()),
            Err(rustix::io::Errno::AGAIN) => Ok(false),
            Err(_) => self.read_exact_at(into, position).map(|()| true),
        }
    }

    #[cfg(target_os = "linux")]
    fn send(&self, socket: BorrowedFd<'_>, mut position: u64, length: usize) -> io::Result<usize> {
        Ok(rustix::io::retry_on_intr(|| rustix::fs::sendfile(socket, self, Some(&mut position), length))?)
    }
}
