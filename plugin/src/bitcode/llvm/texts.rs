//! Keeps the texts of the modules that were used last, so that a file is read once for all its units.

use crate::bitcode::text::ModuleText;
use blake3::Hash;
use hashbrown::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// With more, the oldest are dropped, and read from the cache again if they are needed.
const MOST_BYTES: usize = 512 << 20;

#[derive(Default)]
pub struct Texts {
    held: Mutex<Held>,
    /// By module: a lock for the thread that is loading it.
    loading: Mutex<HashMap<Hash, Arc<Mutex<()>>>>,
}

#[derive(Default)]
struct Held {
    /// Each with the time of its last use.
    texts: HashMap<Hash, (Arc<ModuleText>, u64)>,
    bytes: usize,
    time: u64,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Texts {
    pub fn get_or_load<E>(
        &self,
        module: Hash,
        load: impl FnOnce() -> Result<Arc<ModuleText>, E>,
    ) -> Result<Arc<ModuleText>, E> {
        let loading = lock(&self.loading).entry(module).or_default().clone();
        let _turn = lock(&loading);
        let known = lock(&self.held).texts.get(&module).map(|(text, _)| text.clone());
        known.map_or_else(load, Ok).inspect(|text| self.offer(module, text))
    }

    pub fn offer(&self, module: Hash, text: &Arc<ModuleText>) {
        let held = &mut *lock(&self.held);
        held.time += 1;
        if held.texts.insert(module, (text.clone(), held.time)).is_none() {
            held.bytes += text.memory_bytes();
        }
        while held.bytes > MOST_BYTES && held.texts.len() > 1 {
            let oldest = *held.texts.iter().min_by_key(|(_, (_, time))| *time).expect("there are several").0;
            held.bytes -= held.texts.remove(&oldest).map_or(0, |(text, _)| text.memory_bytes());
        }
    }
}
