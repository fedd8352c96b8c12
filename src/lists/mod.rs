//! Published lists in, and other programs' files out.
