//! The engine's networks.

use async_trait::async_trait;
use bollard::models::{NetworkConnectRequest, NetworkCreateRequest};
use bollard::query_parameters as query;
use sandbox_domain::Result;
use sandbox_domain::compose::topology::Membership;
use sandbox_domain::ports::{Addresses, Member, Networks};
use sandbox_domain::state::identity::Labels;
use sandbox_engine::networks;

use crate::body;
use crate::client::{Api, filters};

impl Api {
    async fn addresses(&self, id: &str) -> Result<Addresses> {
        let inspected = self.docker.inspect_container(id, None).await;
        Ok(networks::addresses(&self.json("inspect", inspected)?))
    }
}

#[async_trait]
impl Networks for Api {
    async fn create(&self, network: &Membership, labels: &Labels) -> Result<()> {
        let (name, dialect) = (&network.network, self.dialect().await?);
        let inspect = async || self.docker.inspect_network(name, None).await;
        // An older Docker would make a second network of the same name.
        if self.answer(inspect().await)?.is_err() {
            let option = networks::option_for(network, dialect)
                .map(|(key, value)| (key.into(), value.into()));
            let request = NetworkCreateRequest {
                name: name.clone(),
                driver: Some("bridge".into()),
                internal: Some(network.is_internal),
                options: Some(option.into_iter().collect()),
                labels: Some(labels.clone().into_iter().collect()),
                ..Default::default()
            };
            if let Err(reason) = self.answer(self.docker.create_network(request).await)?
                && !networks::is_done_already(&reason)
            {
                return Err(self.failed("network create", &reason));
            }
        }
        networks::check_closed(network, &self.json("network inspect", inspect().await)?, dialect)
    }

    async fn join(&self, members: &[Member]) -> Result<Vec<Addresses>> {
        let mut all = Vec::new();
        for Member { id, networks } in members {
            let mut addresses = self.addresses(id).await?;
            for network in networks {
                if addresses.contains_key(&network.network) {
                    continue;
                }
                let request = NetworkConnectRequest {
                    container: id.clone(),
                    endpoint_config: Some(body::endpoint(network)),
                };
                self.json(
                    "network connect",
                    self.docker.connect_network(&network.network, request).await,
                )?;
                addresses = self.addresses(id).await?;
            }
            all.push(addresses);
        }
        Ok(all)
    }

    async fn list(&self, labels: &Labels) -> Result<Vec<(String, Labels)>> {
        let options = query::ListNetworksOptions { filters: Some(filters(labels)) };
        let listed = self.json("network ls", self.docker.list_networks(Some(options)).await)?;
        Ok(listed.as_array().into_iter().flatten().filter_map(networks::name_and_labels).collect())
    }

    async fn remove(&self, name: &str) -> Result<()> {
        match self.answer(self.docker.remove_network(name).await)? {
            Err(reason) if !networks::is_gone_or_in_use(&reason) => {
                Err(self.failed("network rm", &reason))
            }
            _ => Ok(()),
        }
    }
}
