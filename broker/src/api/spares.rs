//! The memory of large responses, kept for the next ones. Fresh pages cost more than filling them does, and a
//! buffer for each connection would grow with idle consumers.

use parking_lot::Mutex;

const MOST_BUFFERS: usize = 4;
const MOST_BYTES: usize = 32 << 20;

#[derive(Debug, Default)]
pub(crate) struct Spares(Mutex<Vec<Vec<u8>>>);

impl Spares {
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
        let (spares, drain) = (Spares::default(), |spares: &Spares| [(); 5].map(|()| spares.take().capacity()));
        (1..=6).for_each(|size| spares.keep(vec![0; size]));
        assert_eq!(drain(&spares), [6, 5, 4, 3, 0]);
        [100, 2 * MOST_BYTES].into_iter().for_each(|size| spares.keep(Vec::with_capacity(size)));
        assert_eq!(drain(&spares), [MOST_BYTES, 0, 0, 0, 0]);
        spares.keep(vec![1, 2, 3]);
        assert!(spares.take().is_empty());
    }
}
