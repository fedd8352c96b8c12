//! The lab's page. The server keeps no state: the page sends its whole script after each click,
//! and gets back the frame that the kernels compute for it.

use std::{
    io::{self, Write},
    net::SocketAddr,
    process::ExitCode,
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
use dotset::lab::{Event, Flaw, Frame, KernelKind, Lab, Policy, Script, ScriptError};
use serde::Serialize;
use serde_json::json;
use tokio::{net::TcpListener, runtime, task::spawn_blocking};

use super::stories;

/// Each asset's path, media type and text.
const ASSETS: [(&str, &str, &str); 6] = [
    ("/", "text/html", include_str!("assets/index.html")),
    ("/lab.css", "text/css", include_str!("assets/lab.css")),
    ("/lab.js", "text/javascript", include_str!("assets/lab.js")),
    (
        "/view.js",
        "text/javascript",
        include_str!("assets/view.js"),
    ),
    (
        "/diagram.js",
        "text/javascript",
        include_str!("assets/diagram.js"),
    ),
    (
        "/icon.svg",
        "image/svg+xml",
        include_str!("assets/icon.svg"),
    ),
];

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
        "stories": stories::all()?,
    }));
    let mut router = Router::new()
        .route("/catalog", get(catalog))
        .route("/run", post(run));
    for (path, media_type, text) in ASSETS {
        let content_type = (header::CONTENT_TYPE, format!("{media_type}; charset=utf-8"));
        router = router.route(path, get(([content_type], text)));
    }
    Ok(router
        .layer(DefaultBodyLimit::max(Script::MAX_BYTES))
        .layer(map_response(confine)))
}

/// Has the browser refuse inline scripts, and every request to anywhere else.
async fn confine(mut response: Response) -> Response {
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
    events: Vec<Event>,
    script: String,
}

struct Refusal(StatusCode, String);

impl Refusal {
    fn bad_script(cause: String) -> Self {
        Self(StatusCode::UNPROCESSABLE_ENTITY, cause)
    }
}

impl From<ScriptError> for Refusal {
    fn from(error: ScriptError) -> Self {
        Self::bad_script(error.cause)
    }
}

impl From<StringRejection> for Refusal {
    fn from(rejection: StringRejection) -> Self {
        let cause = format!(
            "a script is UTF-8 text of at most {} bytes",
            Script::MAX_BYTES
        );
        Self(rejection.status(), cause)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": self.1 }))).into_response()
    }
}

async fn run(body: Result<String, StringRejection>) -> Result<Json<Outcome>, Refusal> {
    let text = body?;
    let outcome = spawn_blocking(move || play(&text)).await;
    let failed = |error: _| Refusal(StatusCode::INTERNAL_SERVER_ERROR, format!("{error}"));
    outcome.map_err(failed)?.map(Json)
}

fn play(text: &str) -> Result<Outcome, Refusal> {
    let script: Script = text.parse()?;
    let lab = Lab::builtin(script.setup()).map_err(|e| Refusal::bad_script(e.to_string()))?;
    let mut run = lab.start(&script);
    while run.advance()? {}
    Ok(Outcome {
        frame: run.frame(),
        events: run.events(),
        script: script.to_string(),
    })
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
