//! Putting things in order without compiling a sort for each place that does so.
//!
//! The standard library's sort is compiled anew for each comparison, at about 6 KB a time, and
//! collecting into a `BTreeMap` or a `BTreeSet` sorts too. Nothing here is on the path of a record.

use std::cmp::Ordering;

pub(crate) trait Gather: IntoIterator + Sized {
    /// Like `collect`, for a `BTreeMap` or a `BTreeSet`. It inserts the items one by one.
    fn gather<C: Default + Extend<Self::Item>>(self) -> C {
        let mut collection = C::default();
        collection.extend(self);
        collection
    }
}

impl<I: IntoIterator> Gather for I {}

/// Stable sorts that share one compiled copy.
pub(crate) trait Arrange<T> {
    fn arrange_by(&mut self, compare: impl Fn(&T, &T) -> Ordering);

    fn arrange_by_key<K: Ord>(&mut self, key: impl Fn(&T) -> K) {
        self.arrange_by(|a, b| key(a).cmp(&key(b)));
    }

    fn arrange(&mut self)
    where
        T: Ord,
    {
        self.arrange_by(T::cmp);
    }
}

impl<T> Arrange<T> for [T] {
    fn arrange_by(&mut self, compare: impl Fn(&T, &T) -> Ordering) {
        for (a, b) in swaps_to_sort(self.len(), &|a, b| compare(&self[a], &self[b])) {
            self.swap(a, b);
        }
    }
}

/// `compare` takes the indexes of two items.
fn swaps_to_sort(len: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<(usize, usize)> {
    // For each place, the index of the item that belongs there.
    let mut sources = Vec::from_iter(0..len);
    sources.sort_by(|&a, &b| compare(a, b));
    let mut swaps = Vec::new();
    for start in 0..len {
        // The item at `start` is swapped along its cycle, and each swap settles the place it leaves.
        let mut place = start;
        loop {
            let source = std::mem::replace(&mut sources[place], place);
            if source == start {
                break;
            }
            swaps.push((place, source));
            place = source;
        }
    }
    swaps
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn arranging_is_a_stable_sort(items in proptest::collection::vec((0..8u8, 0..200u8), 0..60)) {
            let (mut arranged, mut sorted) = (items.clone(), items);
            arranged.arrange_by_key(|item| item.0);
            sorted.sort_by_key(|item| item.0);
            assert_eq!(arranged, sorted);
        }
    }
}
