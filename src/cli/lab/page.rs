//! The lab's page. The server keeps no state: the page sends its whole script after each click,
//! and gets back the frame that the kernels compute for it.

use std::{
    io::{self, Write},
    net::SocketAddr,
    process::ExitCode,
};

use crate::lab::{
    DiagramStep, Flaw, Frame, KernelKind, Lab, Obstacle, Policy, Run, Script, ScriptError,
};
use anyhow::{Context, ensure};
use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, rejection::StringRejection},
    http::{HeaderValue, StatusCode, header},
    middleware::map_response,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde::Serialize;
use serde_json::json;
use tokio::{net::TcpListener, runtime, task::spawn_blocking};

use super::stories::{self, Story};

macro_rules! assets {
    ($($media_type:literal: $($name:literal),+;)*) => {
        &[$($((concat!("/", $name), $media_type, include_str!(concat!("assets/", $name)))),+),*]
    };
}

/// Each asset's path, media type and text.
const ASSETS: &[(&str, &str, &str)] = assets! {
    "text/html": "index.html";
    "text/css": "lab.css";
    "image/svg+xml": "icon.svg";
    "text/javascript": "lab.js", "state.js", "setup.js", "address.js", "link.js", "play.js",
        "server.js", "dom.js", "guide.js", "view.js", "diagram.js";
};

/// How many scripts run at once. The rest wait.
const MAX_RUNNING: usize = 2;

/// Reads `--listen`. The page has no login, so it stays on this machine.
pub fn loopback_address(text: &str) -> anyhow::Result<SocketAddr> {
    let address: SocketAddr = text.parse().context("write it as 127.0.0.1:PORT")?;
    ensure!(
        address.ip().is_loopback(),
        "the lab listens on loopback only: use 127.0.0.1:PORT, and `ssh -L` from elsewhere"
    );
    Ok(address)
}

pub fn serve(address: SocketAddr) -> anyhow::Result<ExitCode> {
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(MAX_RUNNING)
        .build()?;
    runtime.block_on(async {
        let listener = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address} (port 0 picks a free one)"))?;
        writeln!(
            io::stdout(),
            "listening on http://{}",
            listener.local_addr()?
        )?;
        writeln!(
            io::stderr(),
            "Open that address in a browser. Ctrl-C stops the lab."
        )?;
        axum::serve(listener, router()?).await?;
        Ok(ExitCode::SUCCESS)
    })
}

fn router() -> Result<Router, ScriptError> {
    let catalog = Json(json!({
        "kernels": KernelKind::ALL,
        "policies": Policy::ALL,
        "flaws": Flaw::ALL,
        "max_bytes": Script::MAX_BYTES,
        "max_steps": Script::MAX_STEPS,
        "max_word_bytes": Script::MAX_WORD_LEN,
        "stories": stories::all()?,
    }));
    let mut router = Router::new()
        .route("/catalog", get(catalog))
        .route("/run", post(|body| play(body, Outcome::of)))
        .route(
            "/story",
            post(|body| play(body, |script, _| Story::loaded(script))),
        );
    for &(path, media_type, text) in ASSETS {
        let path = path.trim_end_matches("index.html");
        let content_type = (header::CONTENT_TYPE, format!("{media_type}; charset=utf-8"));
        router = router.route(path, get(([content_type], text)));
    }
    Ok(router
        .layer(DefaultBodyLimit::max(Script::MAX_BYTES))
        .layer(map_response(add_security_headers)))
}

/// Has the browser refuse inline scripts, and every request to anywhere else.
async fn add_security_headers(mut response: Response) -> Response {
    let policy = HeaderValue::from_static("default-src 'self'; frame-ancestors 'none'");
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_SECURITY_POLICY, policy);
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    response
}

/// Where a script ends up.
#[derive(Serialize)]
struct Outcome {
    frame: Frame,
    events: Vec<DiagramStep>,
    script: String,
}

#[derive(Serialize)]
struct Refusal {
    #[serde(skip)]
    status: StatusCode,
    error: String,
    /// The line of the script that it is about.
    line: Option<usize>,
    obstacle: Option<Obstacle>,
}

impl Refusal {
    fn new(status: StatusCode, error: String) -> Self {
        Self {
            status,
            error,
            line: None,
            obstacle: None,
        }
    }

    fn at(line: usize, error: String) -> Self {
        Self {
            line: Some(line),
            ..Self::new(StatusCode::UNPROCESSABLE_ENTITY, error)
        }
    }
}

impl From<ScriptError> for Refusal {
    fn from(error: ScriptError) -> Self {
        Self {
            obstacle: error.obstacle,
            ..Self::at(error.line, error.cause)
        }
    }
}

impl From<StringRejection> for Refusal {
    fn from(rejection: StringRejection) -> Self {
        let cause = format!(
            "a script is UTF-8 text of at most {} bytes",
            Script::MAX_BYTES
        );
        Self::new(rejection.status(), cause)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, Json(self)).into_response()
    }
}

/// Plays the script in `body` to its end, and answers with what `tell` makes of that.
async fn play<T: Send + 'static>(
    body: Result<String, StringRejection>,
    tell: fn(&Script, &Run) -> T,
) -> Result<Json<T>, Refusal> {
    let text = body?;
    let answer = spawn_blocking(move || {
        let script: Script = text.parse()?;
        let lab = Lab::builtin(script.setup());
        let lab = lab.map_err(|error| Refusal::at(script.setup_line, error.to_string()))?;
        let mut run = lab.start(&script);
        while run.advance()? {}
        Ok(Json(tell(&script, &run)))
    });
    let failed = |error: _| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, format!("{error}"));
    answer.await.map_err(failed)?
}

impl Outcome {
    /// The script says which invariants it breaks, so that `dotset lab run` passes it.
    fn of(script: &Script, run: &Run) -> Self {
        let broken = run
            .violations()
            .map(|found| format!(" {}", found.invariant.number()));
        let (broken, mut script) = (broken.collect::<String>(), script.to_string());
        if !broken.is_empty() {
            script += &format!("expect violated:{broken}\n");
        }
        Self {
            frame: run.frame(),
            events: run.diagram_steps(),
            script,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::loopback_address;

    #[test]
    fn only_a_loopback_address_is_accepted() {
        assert!(loopback_address("127.0.0.1:8000").is_ok());
        assert!(loopback_address("[::1]:0").is_ok());
        assert!(loopback_address("0.0.0.0:0").is_err());
    }
}
