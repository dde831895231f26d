//! The calls to one sandbox. Each is handed that sandbox, which runs.

mod connect;
mod files;
mod filesystem;
mod multipart;
mod processes;
pub mod signature;
mod watches;

use axum::routing::{get, post};

use crate::app::Routes;

pub fn routes() -> Routes {
    vec![
        (signature::FILES, get(files::download).post(files::upload)),
        ("/process.Process/Start", post(processes::start)),
        ("/process.Process/Connect", post(processes::connect)),
        ("/process.Process/List", post(processes::list)),
        ("/process.Process/Update", post(processes::resize)),
        ("/process.Process/SendInput", post(processes::send_input)),
        ("/process.Process/StreamInput", post(processes::stream_input)),
        ("/process.Process/SendSignal", post(processes::signal)),
        ("/process.Process/CloseStdin", post(processes::close_stdin)),
        ("/filesystem.Filesystem/Stat", post(filesystem::stat)),
        ("/filesystem.Filesystem/MakeDir", post(filesystem::make_dir)),
        ("/filesystem.Filesystem/Move", post(filesystem::rename)),
        ("/filesystem.Filesystem/ListDir", post(filesystem::list)),
        ("/filesystem.Filesystem/Remove", post(filesystem::remove)),
        ("/filesystem.Filesystem/WatchDir", post(watches::stream)),
        ("/filesystem.Filesystem/CreateWatcher", post(watches::start)),
        ("/filesystem.Filesystem/GetWatcherEvents", post(watches::events)),
        ("/filesystem.Filesystem/RemoveWatcher", post(watches::stop)),
    ]
}
