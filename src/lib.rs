//! dotset
