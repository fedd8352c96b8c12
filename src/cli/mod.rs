//! The command line: arguments in, data to stdout, and everything else to stderr.
//!
//! A command that works on a directory is a client of the local socket. With no peer running it
//! starts one of its own, offline, and is that one's client (`directory`).

mod admin;
mod advice;
mod backup;
mod chaos;
mod commands;
mod demo;
mod directory;
mod firewall;
mod follow;
mod group;
mod history;
mod input;
mod inspect;
mod invite;
mod job;
mod jobs;
mod kind;
mod lab;
mod list_args;
mod man;
mod maps;
mod metrics;
mod mirror;
mod output;
mod progress;
mod queue;
mod read;
mod remove;
mod rights;
mod serve;
mod set_name;
mod setup;
mod standings;
mod status;
mod subscribe;
mod target;
mod values;
mod why;
mod write;

pub use commands::main;
