//! An ordered map from dots, which caches the sum of its values' hashes in every subtree.

use std::sync::Arc;

use super::{Dot, Span, fingerprint::HashSum};

/// The most items in a leaf, and the most children in a branch.
const WIDTH: usize = if cfg!(test) { 4 } else { 32 };

#[derive(Clone, Copy)]
pub(super) struct Item<V> {
    pub key: Dot,
    pub value: V,
    pub hash: HashSum,
}

/// How many items there are in some part of the map, and the sum of their hashes.
#[derive(Clone, Copy, Default)]
pub(super) struct Total {
    pub count: usize,
    pub hash: HashSum,
}

impl Total {
    fn of<V>(item: &Item<V>) -> Self {
        Self {
            count: 1,
            hash: item.hash,
        }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            hash: self.hash + other.hash,
        }
    }

    fn minus(self, other: Self) -> Self {
        Self {
            count: self.count - other.count,
            hash: self.hash - other.hash,
        }
    }
}

/// A B+ tree, and each of its subtrees. Emptied nodes are dropped, and thin ones are left as
/// they are: dots are never reused, so a stretch that thins out does not fill again.
/// A clone shares each node until either copy changes it.
#[derive(Clone)]
pub(super) struct SumMap<V> {
    /// The least key, if there is one.
    first: Dot,
    total: Total,
    node: Arc<Node<V>>,
}

#[derive(Clone)]
enum Node<V> {
    Leaf(Vec<Item<V>>),
    Branch(Vec<SumMap<V>>),
}

impl<V: Copy> Default for SumMap<V> {
    fn default() -> Self {
        Self::with_node(Node::Leaf(Vec::new()))
    }
}

impl<V: Copy> SumMap<V> {
    pub fn total(&self) -> Total {
        self.total
    }

    /// Inserts, replaces or removes the item at `key`: whatever `change` makes of the present one.
    pub fn update(
        &mut self,
        key: Dot,
        change: impl FnOnce(Option<Item<V>>) -> Option<(V, HashSum)>,
    ) {
        self.update_below(key, change);
        if let Some(right) = self.split_if_wide() {
            *self = Self::with_node(Node::Branch(vec![std::mem::take(self), right]));
        } else if let Node::Branch(children) = &*self.node
            && children.len() <= 1
        {
            *self = children.first().cloned().unwrap_or_default();
        }
    }

    /// Lets `grow` alter the value of the last item at or before `key`, and say what that adds to
    /// its hash, or decline. It is quicker than `update`, since the tree keeps its shape.
    pub fn grow_floor(
        &mut self,
        key: Dot,
        grow: impl FnOnce(Dot, &mut V) -> Option<HashSum>,
    ) -> Option<HashSum> {
        let added = match Arc::make_mut(&mut self.node) {
            Node::Leaf(items) => {
                let at = Self::floor_in(items, key)?;
                let item = &mut items[at];
                grow(item.key, &mut item.value).inspect(|&added| item.hash += added)?
            }
            Node::Branch(children) => {
                let at = Self::child_for(children, key);
                children[at].grow_floor(key, grow)?
            }
        };
        self.total.hash += added;
        Some(added)
    }

    /// The last item at or before `key`.
    pub fn floor(&self, key: Dot) -> Option<&Item<V>> {
        match &*self.node {
            Node::Leaf(items) => Self::floor_in(items, key).map(|at| &items[at]),
            Node::Branch(children) => children[Self::child_for(children, key)].floor(key),
        }
    }

    /// The items at or after `key`, in order.
    pub fn iter_from(&self, key: Dot) -> impl Iterator<Item = &Item<V>> {
        let mut leaf = self.leaf_from(key).iter();
        let mut resume = key;
        std::iter::from_fn(move || {
            if leaf.len() == 0 {
                leaf = self.leaf_from(resume).iter();
            }
            leaf.next().inspect(|item| resume = item.key.next())
        })
    }

    /// The total of the items before `key`.
    pub fn before(&self, key: Dot) -> Total {
        match &*self.node {
            Node::Leaf(items) => {
                let earlier = items.iter().take_while(|item| item.key < key);
                earlier.map(Total::of).fold(Total::default(), Total::plus)
            }
            Node::Branch(children) => {
                let at = Self::child_for(children, key);
                children[..at]
                    .iter()
                    .map(|child| child.total)
                    .fold(children[at].before(key), Total::plus)
            }
        }
    }

    /// The keys strictly inside `span` that cut its items into `parts` even parts, or fewer.
    pub fn cut_points(&self, span: Span, parts: usize) -> Vec<Dot> {
        let skipped = self.before(span.start).count;
        let count = self.count_in(span);
        let mut points: Vec<_> = (1..parts)
            .filter_map(|part| self.nth_key(skipped + count * part / parts))
            .filter(|&key| span.start < key && key < span.end)
            .collect();
        points.dedup();
        points
    }

    pub fn count_in(&self, span: Span) -> usize {
        self.before(span.end).count - self.before(span.start).count
    }

    fn nth_key(&self, mut index: usize) -> Option<Dot> {
        match &*self.node {
            Node::Leaf(items) => items.get(index).map(|item| item.key),
            Node::Branch(children) => {
                for child in children {
                    if index < child.total.count {
                        return child.nth_key(index);
                    }
                    index -= child.total.count;
                }
                None
            }
        }
    }

    /// The first item at or after `key`, with those that follow it in its leaf.
    fn leaf_from(&self, key: Dot) -> &[Item<V>] {
        match &*self.node {
            Node::Leaf(items) => &items[items.partition_point(|item| item.key < key)..],
            Node::Branch(children) => {
                let mut leaves = children[Self::child_for(children, key)..]
                    .iter()
                    .map(|child| child.leaf_from(key));
                leaves.find(|leaf| !leaf.is_empty()).unwrap_or_default()
            }
        }
    }

    fn floor_in(items: &[Item<V>], key: Dot) -> Option<usize> {
        match items {
            [earlier @ .., last] if last.key <= key => Some(earlier.len()),
            _ => items.partition_point(|item| item.key <= key).checked_sub(1),
        }
    }

    fn child_for(children: &[Self], key: Dot) -> usize {
        // Writers append, so the last child is the likeliest.
        match children {
            [earlier @ .., last] if last.first <= key => earlier.len(),
            _ => children
                .partition_point(|child| child.first <= key)
                .saturating_sub(1),
        }
    }

    fn update_below(
        &mut self,
        key: Dot,
        change: impl FnOnce(Option<Item<V>>) -> Option<(V, HashSum)>,
    ) {
        let (old, new) = match Arc::make_mut(&mut self.node) {
            Node::Leaf(items) => {
                let at = items.partition_point(|item| item.key < key);
                let old = items.get(at).filter(|item| item.key == key).copied();
                let new = change(old).map(|(value, hash)| Item { key, value, hash });
                match (old, new) {
                    (Some(_), Some(new)) => items[at] = new,
                    (Some(_), None) => drop(items.remove(at)),
                    (None, Some(new)) => items.insert(at, new),
                    (None, None) => {}
                }
                let total =
                    |item: Option<Item<V>>| item.as_ref().map(Total::of).unwrap_or_default();
                (total(old), total(new))
            }
            Node::Branch(children) => {
                let at = Self::child_for(children, key);
                let old = children[at].total;
                children[at].update_below(key, change);
                let new = children[at].total;
                if new.count == 0 {
                    children.remove(at);
                } else if let Some(right) = children[at].split_if_wide() {
                    children.insert(at + 1, right);
                }
                (old, new)
            }
        };
        self.total = self.total.plus(new).minus(old);
        self.first = self.node.first();
    }

    fn split_if_wide(&mut self) -> Option<Self> {
        if self.node.len() <= WIDTH {
            return None;
        }
        let right = Self::with_node(match Arc::make_mut(&mut self.node) {
            Node::Leaf(items) => Node::Leaf(split_off_half(items)),
            Node::Branch(children) => Node::Branch(split_off_half(children)),
        });
        self.total = self.total.minus(right.total);
        Some(right)
    }

    fn with_node(node: Node<V>) -> Self {
        let total = match &node {
            Node::Leaf(items) => items
                .iter()
                .map(Total::of)
                .fold(Total::default(), Total::plus),
            Node::Branch(children) => children
                .iter()
                .map(|child| child.total)
                .fold(Total::default(), Total::plus),
        };
        Self {
            first: node.first(),
            total,
            node: Arc::new(node),
        }
    }
}

impl<V> Node<V> {
    fn len(&self) -> usize {
        match self {
            Self::Leaf(items) => items.len(),
            Self::Branch(children) => children.len(),
        }
    }

    fn first(&self) -> Dot {
        match self {
            Self::Leaf(items) => items.first().map(|item| item.key),
            Self::Branch(children) => children.first().map(|child| child.first),
        }
        .unwrap_or(Span::ALL.start)
    }
}

fn split_off_half<T>(items: &mut Vec<T>) -> Vec<T> {
    let right = items.split_off(items.len() / 2);
    items.shrink_to_fit();
    right
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::crdt::{Run, Writer};

    #[test]
    fn agrees_with_a_plain_map_while_it_grows_and_empties() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut map = SumMap::default();
        let mut model = BTreeMap::new();
        let mut frozen = None;
        for step in 0..6000 {
            let mut dot = || Dot::new(Writer::new(rng.u64(..3)), rng.u64(..60));
            let (key, probe) = (dot(), dot());
            let hash = HashSum::of_seen(Run {
                writer: key.writer,
                start: 0,
                end: step,
            });
            if step < 3000 && rng.u8(..4) > 0 {
                map.update(key, |_| Some((step, hash)));
                model.insert(key, hash);
            } else {
                map.update(key, |_| None);
                model.remove(&key);
            }
            if step == 2000 {
                frozen = Some((map.clone(), model.clone()));
            }
            let floor = model.range(..=probe).next_back().map(|(key, _)| *key);
            assert_eq!(map.floor(probe).map(|item| item.key), floor);
            assert!(
                map.iter_from(probe)
                    .map(|item| &item.key)
                    .eq(model.range(probe..).map(|(key, _)| key))
            );
            assert_eq!(
                map.before(probe).hash,
                model.range(..probe).map(|(_, hash)| *hash).sum()
            );
            assert_eq!(
                map.nth_key(model.len() / 2),
                model.keys().nth(model.len() / 2).copied()
            );
        }
        assert_eq!(map.total().count, 0);
        let (map, model) = frozen.unwrap();
        let items = map.iter_from(Span::ALL.start);
        assert!(items.map(|item| (item.key, item.hash)).eq(model));
    }
}
