//! Runs a function on each item of a list, on several threads, in the list's order. An item that cannot be done
//! yet goes to the end of the queue, and is tried again when all else has been started.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

/// How often a thread asks for a permit, and how often an item is tried.
const POLL: Duration = Duration::from_millis(20);

/// Thread number `n` works only while it has what `try_permit(n)` gives. `work` puts an item off by returning
/// `None`. No item is started after a failure.
pub fn run<T: Sync, R: Send + Sync, E: Send + Sync, P>(
    threads: usize,
    try_permit: impl Fn(usize) -> Option<P> + Sync,
    items: &[T],
    work: impl Fn(&T) -> Option<Result<R, E>> + Sync,
) -> Result<Vec<R>, Vec<E>> {
    // The position of each item that is still to do, and the time before which it is not to be tried.
    let start = Instant::now();
    let queue: Mutex<VecDeque<_>> = Mutex::new((0..items.len()).map(|position| (position, start)).collect());
    let queue = || queue.lock().unwrap_or_else(PoisonError::into_inner);
    let outcomes: Vec<_> = items.iter().map(|_| OnceLock::new()).collect();
    let has_failed = AtomicBool::new(false);

    let serve = |number: usize| {
        while !has_failed.load(Relaxed) && !queue().is_empty() {
            let permit = try_permit(number);
            let due = permit.as_ref().and_then(|_| {
                let mut queue = queue();
                let (_, not_before) = queue.front()?;
                if *not_before <= Instant::now() { queue.pop_front() } else { None }
            });
            let Some((position, _)) = due else {
                drop(permit);
                if !queue().is_empty() {
                    thread::sleep(POLL);
                }
                continue;
            };
            if let Some(outcome) = work(&items[position]) {
                has_failed.fetch_or(outcome.is_err(), Relaxed);
                outcomes[position].get_or_init(|| outcome);
            } else {
                queue().push_back((position, Instant::now() + POLL));
            }
        }
    };
    thread::scope(|scope| {
        for number in 1..threads.min(items.len()) {
            // If the system has no room for another thread, those that there are do the work.
            if thread::Builder::new().spawn_scoped(scope, move || serve(number)).is_err() {
                break;
            }
        }
        serve(0);
    });

    let outcomes = outcomes.into_iter().filter_map(OnceLock::into_inner);
    if has_failed.into_inner() {
        Err(outcomes.filter_map(Result::err).collect())
    } else {
        Ok(outcomes.filter_map(Result::ok).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_item_that_is_put_off_waits_for_the_others_and_keeps_its_place_in_the_results() {
        let done = Mutex::new(Vec::new());
        let work = |item: &u32| {
            let mut done = done.lock().unwrap();
            if *item == 10 && done.len() < 2 {
                return None;
            }
            done.push(*item);
            Some(Ok::<_, ()>(item + 1))
        };
        assert_eq!(run(1, |_| Some(()), &[10, 20, 30], work), Ok(vec![11, 21, 31]));
        assert_eq!(*done.lock().unwrap(), [20, 30, 10]);
    }
}
