//! The engine's networks.

use async_trait::async_trait;
use sandbox_domain::Result;
use sandbox_domain::compose::topology::Membership;
use sandbox_domain::ports::{Addresses, Member, Networks};
use sandbox_domain::state::identity::Labels;
use sandbox_engine::{Dialect, networks};
use serde_json::Value;

use crate::client::{Cli, first_entry};

impl Cli {
    /// The JSON of a container or a network.
    async fn inspect_one(&self, kind: &str, name: &str) -> Result<Value> {
        let inspected = self.program.run([kind, "inspect", "--", name]).await?;
        first_entry(&inspected.map_err(|reason| self.failed("inspect", &reason))?)
    }

    /// Runs `network VERB …`. It is no failure if that has been done already.
    async fn change_network(&self, verb: &str, arguments: Vec<String>) -> Result<()> {
        match self.program.run(["network".into(), verb.into()].into_iter().chain(arguments)).await?
        {
            Err(reason) if !networks::is_done_already(&reason) => {
                Err(self.failed(&format!("network {verb}"), &reason))
            }
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl Networks for Cli {
    async fn create(&self, network: &Membership, labels: &Labels) -> Result<()> {
        let mut flags: Vec<_> =
            labels.iter().map(|(key, value)| format!("--label={key}={value}")).collect();
        flags.extend(
            networks::option_for(network, self.server)
                .map(|(key, value)| format!("--opt={key}={value}")),
        );
        if network.is_internal {
            flags.push("--internal".into());
            // Its name server would give the host an address on the network.
            flags.extend((self.client == Dialect::Podman).then(|| "--disable-dns".into()));
        }
        flags.push(network.network.clone());
        self.change_network("create", flags).await?;
        networks::check_closed(
            network,
            &self.inspect_one("network", &network.network).await?,
            self.server,
        )
    }

    async fn join(&self, members: &[Member]) -> Result<Vec<Addresses>> {
        let mut all = Vec::new();
        for member in members {
            for network in member.networks.iter().skip(1) {
                let aliases = network.names.iter().map(|name| format!("--alias={name}"));
                self.change_network(
                    "connect",
                    aliases.chain([network.network.clone(), member.id.clone()]).collect(),
                )
                .await?;
            }
            all.push(networks::addresses(&self.inspect_one("container", &member.id).await?));
        }
        Ok(all)
    }

    async fn list(&self, labels: &Labels) -> Result<Vec<(String, Labels)>> {
        let mut found = Vec::new();
        for name in self.names(&["network", "ls"], labels).await?.split_whitespace() {
            // One that is gone by now needs no removing.
            found.extend(
                self.inspect_one("network", name)
                    .await
                    .ok()
                    .as_ref()
                    .and_then(networks::name_and_labels),
            );
        }
        Ok(found)
    }

    async fn remove(&self, name: &str) -> Result<()> {
        match self.program.run(["network", "rm", "--", name]).await? {
            Err(reason) if !networks::is_gone_or_in_use(&reason) => {
                Err(self.failed("network rm", &reason))
            }
            _ => Ok(()),
        }
    }
}
