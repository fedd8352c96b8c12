//! Putting text into a page.

use std::fmt::{self, Display, Write};

/// Text that stays text in a page.
pub struct Escaped<T>(pub T);

impl<T: Display> Display for Escaped<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|c| match c {
            '<' | '>' | '&' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
            _ => f.write_char(c),
        })
    }
}

/// Lines of text that the reader can unfold. `summary` is markup.
pub fn folded(page: &mut String, id: &str, summary: &str, text: impl Display) -> fmt::Result {
    write!(
        page,
        r#"<details><summary>{summary}</summary><pre id="{id}">{}</pre></details>"#,
        Escaped(text)
    )
}
