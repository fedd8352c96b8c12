//! Progress on stderr: only on a terminal, and only for work that takes long enough to notice.

use std::{
    io::{self, IsTerminal, Read},
    sync::mpsc,
    thread,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const QUIET_START: Duration = Duration::from_millis(400);
const TICK: Duration = Duration::from_millis(100);

/// A spinner, or a bar once it has a total. It leaves no trace when dropped.
pub struct Progress {
    bar: ProgressBar,
    _stop_ticking: mpsc::Sender<()>,
}

impl Progress {
    pub fn new(doing: &'static str) -> Self {
        Self::with_news(doing, || None)
    }

    /// It shows what `news` says in place of `doing`. That is called only on a terminal.
    pub fn with_news(
        doing: &'static str,
        mut news: impl FnMut() -> Option<String> + Send + 'static,
    ) -> Self {
        let bar = ProgressBar::hidden()
            .with_message(doing)
            .with_style(style("{spinner} {msg} {elapsed}"));
        let (stop_ticking, stopped) = mpsc::channel();
        if io::stderr().is_terminal() {
            let bar = bar.clone();
            thread::spawn(move || {
                let goes_on =
                    |pause| stopped.recv_timeout(pause) == Err(mpsc::RecvTimeoutError::Timeout);
                if goes_on(QUIET_START) {
                    bar.set_draw_target(ProgressDrawTarget::stderr());
                    while goes_on(TICK) {
                        bar.set_message(news().unwrap_or_else(|| doing.into()));
                        bar.tick();
                    }
                }
            });
        }
        Self {
            bar,
            _stop_ticking: stop_ticking,
        }
    }

    pub fn set(&self, done: u64, total: u64) {
        if self.bar.length().is_none() {
            self.bar
                .set_style(style("{spinner} {msg} [{bar:30}] {percent}% {elapsed}"));
        }
        self.bar.set_length(total);
        self.bar.set_position(done);
    }

    /// `file`, which moves the bar as it is read.
    pub fn of_reading(&self, file: impl Read, size: u64) -> impl Read {
        self.set(0, size);
        self.bar.wrap_read(file)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

fn style(template: &'static str) -> ProgressStyle {
    ProgressStyle::with_template(template)
        .expect("the templates are fixed")
        .progress_chars("=> ")
}
