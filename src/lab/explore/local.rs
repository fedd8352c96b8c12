//! The states of single replicas, each kept and judged once, and the moves between them.
//!
//! Millions of states of the whole lab are built from far fewer states of one replica. So a
//! kernel runs only on a move that is new, and every repeat is a lookup.

use std::collections::BTreeSet;

use crate::{
    crdt::{Dot, Writer},
    faults::Delivery,
    lab::{
        Entry, Kernel, Policy, Write,
        intern::{Id, Interner, Memo},
        kernel::View,
        names,
        world::{Message, Node},
    },
};

/// All that bears on one replica's future.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Local {
    replica: u8,
    restores: u8,
    node: Id,
    snapshot: Option<Id>,
}

/// What is known of a node.
struct Judged {
    is_sound: bool,
    /// Equal for nodes with the same live entries.
    live: Id,
    /// The node after [`Kernel::agreed`], once that is known.
    agreed: Option<Id>,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Sent<D> {
    pub author: usize,
    pub tag: Option<Dot>,
    message: Message<D>,
}

#[derive(Clone, Copy)]
pub(super) struct Wrote {
    pub local: Id,
    pub message: Id,
    /// The write made or retired what its policy does not say.
    pub is_wrong: bool,
}

pub(super) struct Locals<K: Kernel> {
    policy: Policy,
    locals: Interner<Local>,
    nodes: Interner<Node<K>>,
    judged: Vec<Judged>,
    live_sets: Interner<BTreeSet<Entry>>,
    messages: Interner<Sent<K::Delta>>,
    written: Memo<(Id, Write), Option<Wrote>>,
    received: Memo<[Id; 2], Id>,
    merged: Memo<[Id; 2], Id>,
}

impl<K: Kernel> Locals<K> {
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            locals: Interner::new(),
            nodes: Interner::new(),
            judged: Vec::new(),
            live_sets: Interner::new(),
            messages: Interner::new(),
            written: Memo::default(),
            received: Memo::default(),
            merged: Memo::default(),
        }
    }

    pub fn start(&mut self, replica: usize, make: &impl Fn(Writer) -> K, delivery: Delivery) -> Id {
        let local = Local {
            replica: replica as u8,
            restores: 0,
            node: self.intern(Node::new(make, replica, delivery)),
            snapshot: None,
        };
        self.locals.intern(local).0
    }

    pub fn sent(&self, message: Id) -> &Sent<K::Delta> {
        &self.messages[message]
    }

    /// `None` if the policy refuses the write.
    pub fn write(&mut self, local: Id, write: &Write) -> Option<Wrote> {
        let key = (local, write.clone());
        if let Some(&known) = self.written.get(&key) {
            return known;
        }
        let mut node = self.node(local).clone();
        let wrote = node.write(self.policy, write).ok().map(|authored| {
            let sent = Sent {
                author: self.locals[local].replica.into(),
                tag: authored.tag,
                message: authored.message,
            };
            Wrote {
                local: self.replace_node(local, node),
                message: self.messages.intern(sent).0,
                is_wrong: !authored.breaches.is_empty(),
            }
        });
        *self.written.entry(key).or_insert(wrote)
    }

    /// A message that may not arrive now changes nothing.
    pub fn receive(&mut self, local: Id, message: Id) -> Id {
        if let Some(&known) = self.received.get(&[local, message]) {
            return known;
        }
        let mut node = self.node(local).clone();
        let sent = &self.messages[message].message;
        if node.admits(sent) {
            node.receive(sent);
        }
        let next = self.replace_node(local, node);
        *self.received.entry([local, message]).or_insert(next)
    }

    pub fn merge(&mut self, local: Id, from: Id) -> Id {
        let key = [local, self.locals[from].node];
        if let Some(&known) = self.merged.get(&key) {
            return known;
        }
        let mut node = self.node(local).clone();
        node.receive(&self.node(from).state());
        let next = self.replace_node(local, node);
        *self.merged.entry(key).or_insert(next)
    }

    pub fn save(&mut self, local: Id) -> Id {
        let mut local = self.locals[local];
        local.snapshot = Some(local.node);
        self.locals.intern(local).0
    }

    /// `None` if there is no snapshot.
    pub fn restore(&mut self, local: Id) -> Option<Id> {
        let mut local = self.locals[local];
        let mut node = self.nodes[local.snapshot?].clone();
        local.restores += 1;
        let fresh = names::writer(local.replica.into(), local.restores.into());
        node.restored(fresh);
        local.node = self.intern(node);
        Some(self.locals.intern(local).0)
    }

    /// Ends a step: tells the replicas if they agree, and says whether all of them are sound.
    pub fn settle(&mut self, locals: &mut [Id]) -> bool {
        let live = self.judged(locals[0]).live;
        if locals.iter().all(|&local| self.judged(local).live == live) {
            for local in locals.iter_mut() {
                *local = self.agreed(*local);
            }
        }
        locals.iter().all(|&local| self.judged(local).is_sound)
    }

    fn agreed(&mut self, local: Id) -> Id {
        let mut local = self.locals[local];
        let before = local.node as usize;
        local.node = self.judged[before].agreed.unwrap_or_else(|| {
            let mut node = self.nodes[local.node].clone();
            node.kernel.agreed();
            self.intern(node)
        });
        self.judged[before].agreed = Some(local.node);
        self.locals.intern(local).0
    }

    fn node(&self, local: Id) -> &Node<K> {
        &self.nodes[self.locals[local].node]
    }

    fn judged(&self, local: Id) -> &Judged {
        &self.judged[self.locals[local].node as usize]
    }

    fn replace_node(&mut self, local: Id, node: Node<K>) -> Id {
        let mut local = self.locals[local];
        local.node = self.intern(node);
        self.locals.intern(local).0
    }

    fn intern(&mut self, node: Node<K>) -> Id {
        let (id, is_new) = self.nodes.intern(node);
        if is_new {
            let Node { kernel, knows, .. } = &self.nodes[id];
            let view = View::of(kernel);
            self.judged.push(Judged {
                is_sound: knows.judge_view(&view).is_empty(),
                live: self.live_sets.intern(view.live).0,
                agreed: None,
            });
        }
        id
    }
}
