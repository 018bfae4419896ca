//! The routes that each thread has used, so that it finds one again with no lock and no atomic write.
//!
//! A route that has changed, or whose producer has gone, is marked as replaced. It then counts as
//! absent, and is let go once the thread has kept enough others.

use std::cell::Cell;
use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;

use super::routes::{Route, Routes};

/// Among so few routes, to compare each name is quicker than to hash one.
const FEW_ROUTES: usize = 4;

thread_local! {
    static USED: Cell<Option<Box<UsedRoutes>>> = const { Cell::new(None) };
}

enum UsedRoutes {
    Few(Vec<Arc<Route>>),
    /// By a hash of producer and topic. If two collide, they merely take turns.
    Many(HashMap<u64, Arc<Route>, FixedState>),
}

/// This thread's routes, which go back to it when this is dropped. A send finds none while the thread
/// ends, or inside another send, as when a partitioner sends too.
pub(super) struct RouteCache {
    used: Option<Box<UsedRoutes>>,
    /// The last route that was not among them.
    to_keep: Cell<Option<Arc<Route>>>,
}

impl RouteCache {
    #[inline(always)]
    pub(super) fn take() -> Self {
        Self { used: USED.try_with(Cell::take).unwrap_or(None), to_keep: Cell::new(None) }
    }

    /// The topic's route, unless that is new to this thread or has changed.
    #[inline(always)]
    pub(super) fn get(&self, routes: &Routes, topic: &str) -> Option<&Route> {
        let route = self.used.as_ref().and_then(|used| used.get(routes.id(), topic));
        if route.is_none() {
            self.to_keep.set(routes.get(topic));
        }
        route
    }
}

impl Drop for RouteCache {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(route) = self.to_keep.take() {
            self.used.get_or_insert_with(|| Box::new(UsedRoutes::Few(Vec::new()))).insert(route);
        }
        let _ = USED.try_with(|used| used.set(self.used.take()));
    }
}

impl UsedRoutes {
    #[inline]
    fn get(&self, owner: u64, topic: &str) -> Option<&Route> {
        let is_it = |route: &&Arc<Route>| {
            route.owner == owner && route.name() == topic && !route.is_replaced()
        };
        let route = match self {
            Self::Few(routes) => routes.iter().find(is_it),
            Self::Many(routes) => routes.get(&key(owner, topic)).filter(is_it),
        };
        route.map(Arc::as_ref)
    }

    #[cold]
    fn insert(&mut self, route: Arc<Route>) {
        let keyed = |route: Arc<Route>| (key(route.owner, route.name()), route);
        match self {
            Self::Few(routes) => {
                routes.retain(|kept| !kept.is_replaced());
                routes.push(route);
                if routes.len() > FEW_ROUTES {
                    *self = Self::Many(routes.drain(..).map(keyed).collect());
                }
            }
            Self::Many(routes) => {
                if routes.len() == routes.capacity() {
                    routes.retain(|_, kept| !kept.is_replaced());
                    // The next search for replaced routes is then paid for by as many insertions.
                    routes.reserve(routes.len());
                }
                routes.extend([keyed(route)]);
            }
        }
    }
}

#[inline]
fn key(owner: u64, topic: &str) -> u64 {
    FixedState::default().hash_one((owner, topic))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_kept(routes: &Routes, topic: &str) -> bool {
        RouteCache::take().get(routes, topic).is_some_and(|route| route.name() == topic)
    }

    #[test]
    fn a_route_is_kept_for_its_own_producer_until_it_changes() {
        let (routes, other) = (Routes::default(), Routes::default());
        for topic in ["a", "b", "c", "d", "e", "f", "g"] {
            routes.add_topic(topic, 1, 0);
            assert_eq!([is_kept(&routes, topic), is_kept(&routes, topic)], [false, true]);
            assert!(!is_kept(&other, topic));
            routes.set_partitions(&topic.into(), 2, &[]);
            assert_eq!([is_kept(&routes, topic), is_kept(&routes, topic)], [false, true]);
        }
    }

    #[test]
    fn the_routes_of_producers_that_have_gone_do_not_pile_up() {
        let mut seen = Vec::new();
        for _ in 0..100 {
            let routes = Routes::default();
            for topic in ["a", "b", "c", "d", "e", "f", "g"] {
                seen.push(Arc::downgrade(&routes.add_topic(topic, 1, 0)));
                is_kept(&routes, topic);
            }
        }
        assert!(seen.iter().filter(|route| route.strong_count() > 0).count() <= 60);
    }

    #[test]
    fn a_thread_can_send_while_it_ends() {
        struct SendsOnDrop(Arc<Routes>, std::sync::mpsc::Sender<()>);
        impl Drop for SendsOnDrop {
            fn drop(&mut self) {
                is_kept(&self.0, "a");
                self.1.send(()).unwrap();
            }
        }
        thread_local!(static EARLIER: Cell<Option<SendsOnDrop>> = const { Cell::new(None) });

        let (routes, (sender, sent)) = (Arc::new(Routes::default()), std::sync::mpsc::channel());
        routes.add_topic("a", 1, 0);
        std::thread::spawn(move || {
            EARLIER.set(Some(SendsOnDrop(routes.clone(), sender)));
            is_kept(&routes, "a");
        });
        assert_eq!(sent.recv(), Ok(()));
    }
}
