//! A container's root as an image.

use async_trait::async_trait;
use sandbox_domain::Result;
use sandbox_domain::identity::Labels;
use sandbox_domain::ports::Roots;
use sandbox_engine::answers;
use sandbox_engine::archives::Archives;
use serde_json::Value;

use crate::Cli;

#[async_trait]
impl Roots for Cli {
    async fn image_of(&self, id: &str) -> Result<String> {
        let answer = self.program.run(["container", "inspect", id]).await?;
        let text = answer.map_err(|reason| self.failed("inspect", &reason))?;
        answers::image_of(&serde_json::from_str::<Value>(&text).unwrap_or_default()[0])
    }

    async fn shows(&self, id: &str, path: &str) -> Result<bool> {
        Ok(self.export(id, path).await?.is_some())
    }

    async fn save(&self, id: &str, image: &str) -> Result<()> {
        let answer = self.program.run(["commit", "--pause=false", id, image]).await?;
        answer.map(drop).map_err(|reason| self.failed("commit", &reason))
    }

    async fn saved(&self, labels: &Labels) -> Result<Vec<String>> {
        let mut words =
            ["image", "ls", "--format={{.Repository}}:{{.Tag}}"].map(String::from).to_vec();
        words.extend(labels.iter().map(|(key, value)| format!("--filter=label={key}={value}")));
        let text =
            self.program.run(words).await?.map_err(|reason| self.failed("image ls", &reason))?;
        Ok(text.lines().map(String::from).collect())
    }

    async fn discard(&self, image: &str) -> Result<bool> {
        Ok(self.program.run(["image", "rm", image]).await?.is_ok())
    }
}
