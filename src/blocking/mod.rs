//! What is blocked, and the files that say so to other programs.

mod render;

pub use self::render::{Contents, FileFormat, Layout, Rendered, Rows};
