//! The REST calls that create and manage sandboxes and templates. Each is handed the client whose key it has.

mod new_sandbox;
mod paging;
mod recipe;
mod sandboxes;
mod templates;
pub mod uploads;

use axum::routing::{delete, get, post, put};

use crate::app::Routes;

/// SDKs before 2.51 create and connect without `/v2`.
pub fn routes() -> Routes {
    vec![
        ("/sandboxes", post(sandboxes::create).get(sandboxes::list_running)),
        ("/v2/sandboxes", post(sandboxes::create).get(sandboxes::list)),
        ("/sandboxes/{id}", get(sandboxes::info).delete(sandboxes::kill)),
        ("/sandboxes/{id}/connect", post(sandboxes::connect)),
        ("/v2/sandboxes/{id}/connect", post(sandboxes::connect)),
        ("/sandboxes/{id}/resume", post(sandboxes::resume)),
        ("/sandboxes/{id}/timeout", post(sandboxes::set_timeout)),
        ("/sandboxes/{id}/pause", post(sandboxes::pause)),
        ("/sandboxes/{id}/paused-retention", put(sandboxes::set_retention)),
        ("/sandboxes/{id}/metrics", get(sandboxes::metrics)),
        ("/sandboxes/{id}/network", put(sandboxes::set_network)),
        ("/sandboxes/{id}/fork", post(sandboxes::fork)),
        ("/sandboxes/{id}/snapshots", post(templates::snapshot)),
        ("/snapshots", get(templates::list_snapshots)),
        ("/v3/templates", post(templates::request_build)),
        ("/v2/templates", get(templates::list)),
        ("/v2/templates/{id}", get(templates::info)),
        ("/v2/templates/{id}/builds/{build}", post(templates::start_build)),
        ("/templates/tags", post(templates::assign_tags).delete(templates::remove_tags)),
        ("/templates/aliases/{id}", get(templates::by_name)),
        ("/templates/{id}", delete(templates::delete)),
        ("/templates/{id}/tags", get(templates::tags)),
        ("/templates/{id}/builds", get(templates::list_builds)),
        ("/templates/{id}/builds/{build}/status", get(templates::build_status)),
        ("/templates/{id}/files/{hash}", get(uploads::link)),
    ]
}
