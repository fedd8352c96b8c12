//! Choosing what a child process measures.

use crate::members::{MEMBER_LEN, Members};

/// Whose set or map it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Library {
    Dotset,
    #[cfg(feature = "alternatives")]
    Crdts,
    #[cfg(feature = "alternatives")]
    Yrs,
    #[cfg(feature = "alternatives")]
    Loro,
    #[cfg(feature = "alternatives")]
    Automerge,
    /// `HashSet<String>` or `BTreeMap<String, String>`.
    Std,
    /// `HashSet<String>` with foldhash.
    Foldhash,
}

impl Library {
    /// Those in this build that replicate, dotset first.
    pub fn replicated() -> impl Iterator<Item = Self> {
        let all = <Self as clap::ValueEnum>::value_variants().iter().copied();
        all.take_while(|&library| library != Self::Std)
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Shape {
    Set,
    Map,
}

/// One library's set or map, and what goes into it.
#[derive(Clone, Copy, clap::Args)]
pub struct Subject {
    pub count: usize,
    pub library: Library,
    pub shape: Shape,
    /// The bytes in a member.
    pub len: usize,
}

impl Subject {
    /// dotset, with members of the usual length.
    pub fn new(shape: Shape, count: usize) -> Self {
        Self {
            count,
            library: Library::Dotset,
            shape,
            len: MEMBER_LEN,
        }
    }

    /// The same work for another library.
    pub fn of(self, library: Library) -> Self {
        Self { library, ..self }
    }

    /// The same, or a `divisor`th of it for the one library that would take minutes.
    pub fn affordable(self, divisor: usize) -> Self {
        let is_slow = self.library.name() == "automerge";
        let count = self.count / if is_slow { divisor } else { 1 };
        Self { count, ..self }
    }

    pub fn members(self, seed: u64) -> Members {
        Members::with_len(self.len, seed, self.count)
    }

    /// As the table has it.
    pub fn name(self) -> String {
        match (self.library, self.shape) {
            (Library::Std, Shape::Set) => "`HashSet`".into(),
            (Library::Std, Shape::Map) => "`BTreeMap`".into(),
            (Library::Foldhash, _) => "fast `HashSet`".into(),
            (library, _) => library.name(),
        }
    }

    /// As a command line has it.
    pub fn arguments(self) -> [String; 4] {
        [
            self.count.to_string(),
            self.library.name(),
            format!("{:?}", self.shape).to_lowercase(),
            self.len.to_string(),
        ]
    }
}

/// Calls a function that is generic over `Replicated`, for the given [`Subject`].
#[macro_export]
macro_rules! with_replicated {
    ($subject:expr, $function:ident($($argument:expr),*)) => {{
        use $crate::sets::{self, Library, Shape};
        match ($subject.library, $subject.shape) {
            (Library::Dotset, Shape::Set) => $function::<sets::Kernel>($($argument),*),
            (Library::Dotset, Shape::Map) => $function::<sets::KernelMap>($($argument),*),
            #[cfg(feature = "alternatives")]
            (Library::Crdts, Shape::Set) => $function::<sets::Orswot>($($argument),*),
            #[cfg(feature = "alternatives")]
            (Library::Crdts, Shape::Map) => $function::<sets::CrdtsMap>($($argument),*),
            #[cfg(feature = "alternatives")]
            (Library::Yrs, Shape::Set) => $function::<sets::Yrs<false>>($($argument),*),
            #[cfg(feature = "alternatives")]
            (Library::Yrs, Shape::Map) => $function::<sets::Yrs<true>>($($argument),*),
            #[cfg(feature = "alternatives")]
            (Library::Loro, Shape::Set) => $function::<sets::Loro<false>>($($argument),*),
            #[cfg(feature = "alternatives")]
            (Library::Loro, Shape::Map) => $function::<sets::Loro<true>>($($argument),*),
            #[cfg(feature = "alternatives")]
            (Library::Automerge, Shape::Set) => $function::<sets::Automerge<false>>($($argument),*),
            #[cfg(feature = "alternatives")]
            (Library::Automerge, Shape::Map) => $function::<sets::Automerge<true>>($($argument),*),
            (library, shape) => Err(anyhow::anyhow!("{library:?} has no such {shape:?}")),
        }
    }};
}

/// The same for a function that is generic over `Set`, which std's collections are too.
#[macro_export]
macro_rules! with_set {
    ($subject:expr, $function:ident($($argument:expr),*)) => {{
        use $crate::sets::{self, Library, Shape};
        match ($subject.library, $subject.shape) {
            (Library::Std, Shape::Set) => $function::<sets::StdSet>($($argument),*),
            (Library::Std, Shape::Map) => $function::<sets::StdMap>($($argument),*),
            (Library::Foldhash, Shape::Set) => $function::<sets::FastHashSet>($($argument),*),
            _ => $crate::with_replicated!($subject, $function($($argument),*)),
        }
    }};
}

/// The same for a function that is generic over `Repairable`, for the given [`Library`].
#[macro_export]
macro_rules! with_repairable {
    ($library:expr, $function:ident($($argument:expr),*)) => {{
        use $crate::sets::{self, Library};
        match $library {
            Library::Dotset => $function::<sets::Kernel>($($argument),*),
            #[cfg(feature = "alternatives")]
            Library::Crdts => $function::<sets::Orswot>($($argument),*),
            #[cfg(feature = "alternatives")]
            Library::Yrs => $function::<sets::Yrs<false>>($($argument),*),
            #[cfg(feature = "alternatives")]
            Library::Loro => $function::<sets::Loro<false>>($($argument),*),
            #[cfg(feature = "alternatives")]
            Library::Automerge => $function::<sets::Automerge<false>>($($argument),*),
            library => Err(anyhow::anyhow!("{library:?} does not replicate")),
        }
    }};
}
