//! The kinds of archive, which differ in how they record deletions and in the attributes that they keep.

use crate::files::attributes;

/// The attribute of a directory that hides all that lower layers have in it.
pub const OPAQUE: &str = "user.overlay.opaque";
/// The attribute that holds a file's capabilities.
pub const CAPABILITY: &[u8] = b"security.capability";

#[derive(Clone, Copy, PartialEq)]
pub enum ArchiveForm {
    Plain,
    /// An image's layer, in which a name that starts with `.wh.` deletes a lower layer's file.
    Layer,
    /// As `Layer`, but it fails with [`NEEDS_LOWER_LAYERS`](sandbox_protocol::builds::NEEDS_LOWER_LAYERS) at a member that depends on another layer.
    LoneLayer,
    /// As `Layer`, but unpacked into a mounted overlay of the layers below it.
    LayerOverLower,
    /// The files of a Dockerfile's `COPY`.
    Copy,
    /// An overlay's upper directory as it is: a device deletes, and a directory may have the attribute [`OPAQUE`].
    Upper,
    /// As `Upper`, but unpacked into a mounted overlay, by deleting what it deletes or hides.
    Replay,
}

impl ArchiveForm {
    pub fn is_layer(self) -> bool {
        matches!(self, Self::Layer | Self::LoneLayer | Self::LayerOverLower)
    }

    /// Whether files of this form keep the extended attribute `name`.
    ///
    /// The overlay's own attributes could redirect a lookup. A plain copy may be on the host, where a capability has no place.
    pub fn keeps(self, name: &[u8]) -> bool {
        attributes::is_layer_content(name) || (name == CAPABILITY && self != Self::Plain)
    }
}
