//! Reading published lists.
//!
//! Nothing here opens a file or prints. Reading takes any reader, and gives members, notes for
//! the user and errors.
//!
//! A list is JSON, a table, or lines that each stand alone (`layout`). With the kind `ip` or
//! `domain`, such a line is read by its own syntax (`syntax`), and in JSON or a table the field that
//! holds members is found (`fields`). A *host* is an address, a range or a name.

mod adblock;
mod collector;
mod error;
mod fields;
mod json;
mod layout;
mod lines;
mod members;
mod mistakes;
mod options;
mod pairs;
mod plain;
mod quote;
mod resolvers;
mod rows;
mod rule;
mod spelling;
mod syntax;
mod table;
mod text;

pub use self::{
    error::{ReadError, excerpt},
    members::{find_kind, read_members},
    options::{Field, ListFormat, ListOptions},
    pairs::read_pairs,
    quote::{Line, is_hazard, is_padding, push_row},
    spelling::{EXCEPTION, domain, spell},
    text::{MAX_LINE_LEN, check_length, check_pair, for_each_line},
};
