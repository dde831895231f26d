//! Wires loaded settings to this machine: its state directory, its engines, and the program for background jobs.

use std::sync::Arc;

use sandbox_core::{Call, Context, Gates, Task};
use sandbox_domain::Result;
use sandbox_domain::diagnostics::hint;
use sandbox_domain::mounts::layout::ProtectedPaths;
use sandbox_domain::settings::environment::{Forwarding, Variables};

use super::env_file::EnvFile;
use super::layers::SettingEntry;
use super::load::LoadedSettings;
use super::paths::{PathResolver, check_traces};
use super::secrets::Secrets;
use super::{SandboxKind, Settings, pipes, text_file, toml_file};
use crate::Manager;
use crate::background::job::{BackgroundJob, Helper, Work};
use crate::engines::Adapters;
use crate::host::LocalHost;
use crate::relay::LocalRelay;

/// A task that is ready to be opened, and what it takes to start the reaper afterwards.
pub(crate) struct Resolved {
    /// The settings file's table `agents`.
    #[cfg_attr(not(all(feature = "frontend", feature = "gate")), expect(dead_code))]
    pub agents: Option<SettingEntry>,
    #[cfg_attr(not(all(feature = "frontend", feature = "gate")), expect(dead_code))]
    pub names_a_task: bool,
    pub manager: Manager,
    pub host: LocalHost,
    pub reaper: bool,
    pub helper: Option<Helper>,
    /// What runs a job that must outlive this process, and reach its sandboxes.
    pub outliving_helper: Option<Helper>,
}

impl Settings {
    /// Loads and checks the settings, and builds the core's context from them. It asks no engine.
    pub(super) fn resolve(&self, kind: SandboxKind) -> Result<Resolved> {
        self.error.clone().map_or(Ok(()), Err)?;
        let caller = Arc::new(crate::caller::capture());
        let resolver = PathResolver::new(&caller);
        let LoadedSettings {
            agents,
            names_a_task,
            identity,
            state_dir,
            host,
            to_remember,
            choices,
            options,
            rules,
            private,
            file,
            hermes,
            creation_notices: of_settings,
            sample_build_rules,
            files_read,
        } = self.load(kind, &resolver)?;
        check_traces(files_read.into_iter().chain(self.files_read.clone()), &host)?;

        let env_file = options.env_file.map(|path| EnvFile { path, lenient: false });
        let mut secrets = Secrets {
            forwarding: Forwarding {
                forward: options.forward_env,
                passthrough: options.passthrough_env,
                blocked: options.blocked_env,
            },
            templates: Variables::new(),
            managed_file: None,
            file: env_file.clone(),
            host: host.clone(),
        };
        let mut protected = ProtectedPaths { state_dir: Some(state_dir), ..Default::default() };
        protected.files.extend(file);
        if let Some(file) = &env_file {
            // A pipe is read only when a value is needed, since its writer may be slow.
            if !pipes::is_pipe(&file.path) {
                secrets.read(Some(file), &caller)?;
            }
            file.protect(&mut protected)?;
        }
        let (mut notices, mut creation_notices) = (Vec::new(), Vec::new());
        if let Some(hermes) = hermes {
            hermes.protect(&mut protected)?;
            hermes.add_secrets(&mut secrets);
            creation_notices = hermes.creation_notices(&secrets, identity.task.as_str());
            notices = hermes.notices;
        }
        notices.extend(secrets.blocked_notices());
        notices.extend(self.misspelled_variables(&caller));
        creation_notices.extend(of_settings);

        let secrets = Arc::new(secrets);
        let followed = resolver.take().into_iter().map(|trace| host.classify_links(trace));
        let as_helper =
            |(program, arguments)| Helper { program, arguments, caller: caller.clone() };
        let helper = self.helper.clone().map(|program| as_helper((program, Vec::new())));
        let gate_helper = self.gate_command.clone().map(as_helper).or(helper.clone());
        // Another program could not reach a sandbox on this one's own runtime.
        let outliving_helper =
            gate_helper.filter(|_| self.own.is_none() && self.substitute.is_none());
        let call = Call {
            from_task: None,
            is_from_temporary: false,
            inherited_rules: None,
            group: None,
            service: options.service,
            sample_build_rules,
            read_text: {
                let (host, caller) = (host.clone(), caller.clone());
                Arc::new(move |file| {
                    let resolver = PathResolver::new(&caller);
                    resolver.real(file)?;
                    check_traces(resolver.take(), &host)?;
                    text_file::read(file, &resolver)
                })
            },
            publish: outliving_helper.clone().map(|helper| {
                let (host, identity) = (host.clone(), identity.clone());
                Arc::new(move |address, ports| {
                    let work = Work::Publish { address: Box::new(address), ports };
                    BackgroundJob::new(&host, &identity, work).detach(&helper);
                }) as _
            }),
            private,
            recreate: self.recreate,
            is_helper: false,
            to_remember,
            programs: self.for_agent.as_ref().map(|it| it.programs.clone()).unwrap_or_default(),
            from: self.from.clone(),
            git_left_by: None,
            pull: options.pull,
            cwd: options.cwd,
            timeout: options.timeout.limit(),
            env: options.env,
            caller: caller.clone(),
            cache_dir: caller.base_dir("XDG_CACHE_HOME", ".cache").map(|dir| dir.join("sandbox")),
            protected,
            path_traces: followed.collect::<Result<_>>()?,
            progress: self.progress.clone().unwrap_or_else(|| Arc::new(|_| {})),
            wording: self.wording.unwrap_or(hint::for_library),
            notices,
            creation_notices,
            rules,
            settings_file: choices.file.clone(),
            read_rules: {
                let reader = toml_file::RulesReader::new(caller.clone(), host.clone());
                Arc::new(move |file| reader.read(file))
            },
            forwarded: {
                let secrets = secrets.clone();
                Arc::new(move || {
                    let secrets = secrets.clone();
                    Box::pin(pipes::without_blocking(move || secrets.values()))
                })
            },
            look_up: Arc::new(move |names| {
                let secrets = secrets.clone();
                let look_up = move || secrets.values_of(&names, &Variables::new());
                Box::pin(pipes::without_blocking(look_up))
            }),
        };

        let adapters =
            Adapters { state_dir: host.state_dir.clone(), caller, own: self.own.clone() };
        let mut context = adapters.into_context(identity.clone(), choices, call);
        if let Some(helper) = helper.clone().filter(|_| !private && options.relay) {
            context.relay = Some(Arc::new(LocalRelay { host: host.clone(), identity, helper }));
        }
        match &self.substitute {
            Some(substitute) => context = substitute(context),
            None => context.gates = gates(&host, outliving_helper.clone()),
        }
        let manager = Manager { task: Task::new(context), keep_stopped: options.keep_stopped };
        Ok(Resolved {
            agents,
            names_a_task,
            manager,
            host,
            reaper: options.reaper,
            helper,
            outliving_helper,
        })
    }
}

#[cfg(feature = "gate")]
fn gates(host: &LocalHost, helper: Option<Helper>) -> Option<Arc<dyn Gates<Context>>> {
    Some(Arc::new(crate::gates::LocalGates::new(host.clone(), helper)))
}

#[cfg(not(feature = "gate"))]
fn gates(_: &LocalHost, _: Option<Helper>) -> Option<Arc<dyn Gates<Context>>> {
    None
}
