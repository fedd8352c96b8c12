//! Fetching a list, whole or not at all.
//!
//! A URL may hold a key, and a job's failure goes to the whole group, so no error repeats it.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use ureq::{
    Agent, Error,
    http::{StatusCode, Uri, header},
    tls::{RootCerts, TlsConfig},
};

use crate::{cli::output::span, peer::VERSION, trust};

const MAX_SIZE: ByteSize = ByteSize::mib(256);
/// For each step before the body, and for each pause in it.
const SILENCE: Duration = Duration::from_secs(20);

/// What a server needs in order to say that a list has not changed.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Validators {
    etag: Option<String>,
    last_modified: Option<String>,
}

pub struct Download {
    pub body: Vec<u8>,
    pub validators: Validators,
}

pub fn check_url(text: &str) -> Result<String> {
    let is_web =
        |url: Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some();
    ensure!(
        text.parse().is_ok_and(is_web),
        "it must be a URL that starts with https:// or http://; `dotset replace SET --from FILE` loads a file"
    );
    Ok(text.into())
}

/// `None` if the list is as it was when it had the validators `known`.
pub fn download(url: &str, known: &Validators, timeout: Duration) -> Result<Option<Download>> {
    let url: Uri = url.parse().context("the URL is malformed")?;
    let mut request = agent(&url, timeout).get(url);
    for (name, value) in [
        (header::IF_NONE_MATCH, &known.etag),
        (header::IF_MODIFIED_SINCE, &known.last_modified),
    ] {
        if let Some(value) = value {
            request = request.header(name, value);
        }
    }
    let explain = |error| match error {
        Error::Timeout(_) => anyhow!(
            "the server was silent for {}, or took over {} in all",
            span(SILENCE),
            span(timeout)
        ),
        Error::BodyExceedsLimit(_) => too_large(),
        Error::RequireHttpsOnly(_) => anyhow!("the server redirects from HTTPS to plain HTTP"),
        Error::BadUri(_) => anyhow!("the server redirects to a malformed URL"),
        error => error.into(),
    };
    let mut response = request.call().map_err(explain)?;
    match response.status() {
        StatusCode::OK => {}
        StatusCode::NOT_MODIFIED if *known != Validators::default() => return Ok(None),
        status => bail!("the server answered {status}"),
    }
    let text = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
    let validators = Validators {
        etag: text(header::ETAG),
        last_modified: text(header::LAST_MODIFIED),
    };
    let is_chunked =
        text(header::TRANSFER_ENCODING).is_some_and(|it| it.eq_ignore_ascii_case("chunked"));
    match text(header::CONTENT_LENGTH).and_then(|length| length.parse::<u64>().ok()) {
        Some(length) if length > MAX_SIZE.as_u64() => return Err(too_large()),
        None if !is_chunked => {
            bail!("the server gives no length, so a list that was cut off would pass for whole")
        }
        _ => {}
    }
    let body = response.body_mut().with_config().limit(MAX_SIZE.as_u64());
    let body = body.read_to_vec().map_err(explain);
    let body = body.context("the download was cut off")?;
    Ok(Some(Download { body, validators }))
}

fn too_large() -> anyhow::Error {
    anyhow!("the list has over {MAX_SIZE}")
}

fn agent(url: &Uri, timeout: Duration) -> Agent {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(trust::provider());
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .https_only(url.scheme_str() == Some("https"))
        .http_status_as_error(false)
        .user_agent(format!("dotset/{VERSION}"))
        .timeout_global(Some(timeout))
        .timeout_resolve(Some(SILENCE))
        .timeout_connect(Some(SILENCE))
        .timeout_per_read(Some(SILENCE));
    config.build().new_agent()
}
