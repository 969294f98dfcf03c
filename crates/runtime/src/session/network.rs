//! Joining the proxy to a private network.

use std::{
    collections::BTreeSet,
    net::TcpStream,
    sync::{Arc, mpsc::Sender},
};

use skillrein_core::base::{Context, Result};
use skillrein_proxy::{Event, Inside, Proxy};
use skillrein_sandbox::{Ending, Listeners, Loopback};

#[derive(Debug)]
pub enum Report {
    Proxy(Event),
    Signal(i32),
    Ended(Result<Ending>),
}

struct Private(Loopback);

impl Inside for Private {
    fn connect(&self, port: u16) -> Option<TcpStream> {
        self.0.connect(port)
    }

    fn listening(&self) -> BTreeSet<u16> {
        self.0.listening()
    }
}

pub struct Served {
    proxy: Proxy,
    inside: Arc<Private>,
}

impl Served {
    pub fn start(listeners: Listeners, reports: &Sender<Report>, publishes: bool) -> Result<Self> {
        let (inside, reports) = (Arc::new(Private(listeners.loopback)), reports.clone());
        let proxy =
            Proxy::new(inside.clone(), move |event| reports.send(Report::Proxy(event)).is_ok());
        let serve = || {
            proxy.serve_http(listeners.http)?;
            listeners
                .forwards
                .into_iter()
                .try_for_each(|listener| proxy.serve_forward(listener))?;
            if publishes { proxy.publish_servers() } else { Ok(()) }
        };
        serve().doing("start the proxy")?;
        Ok(Self { proxy, inside })
    }

    /// A port that a command's own server has taken stays its own.
    pub fn forward(&self, ports: Vec<u16>) {
        for port in ports.into_iter().take(skillrein_sandbox::MAX_FORWARDS) {
            if self.proxy.reserve(port)
                && let Some(listener) = self.inside.0.listen(port)
            {
                let _ = self.proxy.serve_forward(listener);
            }
        }
    }
}
