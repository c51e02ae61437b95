//! The memory of large responses, kept for the next ones. Fresh pages cost more than filling them does, and a
//! buffer for each connection would grow with idle consumers.

use parking_lot::Mutex;

const MOST_BUFFERS: usize = 4;
const MOST_BYTES: usize = 32 << 20;

#[derive(Debug, Default)]
pub(crate) struct BufferPool(Mutex<Vec<Vec<u8>>>);

impl BufferPool {
    pub(crate) fn take(&self) -> Vec<u8> {
        self.0.lock().pop().unwrap_or_default()
    }

    pub(crate) fn keep(&self, mut buffer: Vec<u8>) {
        buffer.clear();
        buffer.shrink_to(MOST_BYTES);
        let mut kept = self.0.lock();
        kept.push(buffer);
        while kept.len() > MOST_BUFFERS || kept.iter().map(Vec::capacity).sum::<usize>() > MOST_BYTES {
            kept.remove(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_memory_comes_back_empty_within_the_bounds() {
        let (pool, drain) = (BufferPool::default(), |pool: &BufferPool| [(); 5].map(|()| pool.take().capacity()));
        (1..=6).for_each(|size| pool.keep(vec![0; size]));
        assert_eq!(drain(&pool), [6, 5, 4, 3, 0]);
        [100, 2 * MOST_BYTES].into_iter().for_each(|size| pool.keep(Vec::with_capacity(size)));
        assert_eq!(drain(&pool), [MOST_BYTES, 0, 0, 0, 0]);
        pool.keep(vec![1, 2, 3]);
        assert!(pool.take().is_empty());
    }
}
