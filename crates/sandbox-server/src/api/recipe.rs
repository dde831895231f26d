//! A template's steps, as clients send them.

use sandbox::internal::serve::{BASE, Base, Recipe, Step};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::new_sandbox::Others;
use crate::refusal::{Refusal, Result};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SentRecipe {
    from_image: Option<String>,
    from_template: Option<String>,
    #[serde(default)]
    steps: Vec<SentStep>,
    start_cmd: Option<String>,
    ready_cmd: Option<String>,
    /// No step is cached, so each build is a forced one.
    #[serde(rename = "force")]
    _force: Option<IgnoredAny>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SentStep {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    args: Vec<String>,
    files_hash: Option<String>,
}

impl SentRecipe {
    pub fn read(self) -> Result<Recipe> {
        self.others.refuse()?;
        let base = match self.from_image {
            Some(image) => Base::Image(image),
            None => Base::Template(self.from_template.unwrap_or_else(|| BASE.into())),
        };
        let steps = self.steps.into_iter().map(SentStep::read).collect::<Result<_>>()?;
        let given = |script: Option<String>| script.filter(|script| !script.is_empty());
        Ok(Recipe { base, steps, start: given(self.start_cmd), ready: given(self.ready_cmd) })
    }
}

impl SentStep {
    fn read(self) -> Result<Step> {
        let optional = |index: usize| self.args.get(index).filter(|text| !text.is_empty()).cloned();
        let incomplete =
            || Refusal::invalid(format_args!("a {} step lacks an argument", self.kind));
        let needed = |index| optional(index).ok_or_else(incomplete);
        Ok(match self.kind.to_ascii_uppercase().as_str() {
            "RUN" => Step::Run { script: needed(0)?, user: optional(1) },
            "COPY" | "ADD" => Step::Copy {
                upload: self.files_hash.clone().ok_or_else(incomplete)?,
                source: needed(0)?,
                target: needed(1)?,
                owner: optional(2),
                mode: optional(3),
            },
            "ENV" | "ARG" => match self.args.as_chunks() {
                (pairs, []) => Step::Env(
                    pairs.iter().map(|[name, value]| (name.clone(), value.clone())).collect(),
                ),
                _ => return Err(incomplete()),
            },
            "WORKDIR" => Step::Workdir(needed(0)?),
            "USER" => Step::User(needed(0)?),
            other => return Err(Refusal::not_served(format_args!("a template's step {other}"))),
        })
    }
}
