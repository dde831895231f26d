//! Reads a dictionary of keywords into a struct, without ever releasing the GIL.

/// Defines a struct whose fields are read from the items of the same names.
///
/// `#[derive(FromPyObject)]` does the same, but interns each name on first use, under a lock that it holds while
/// it waits for the GIL. A thread that forks then has the GIL, and its child would wait for that lock for ever.
macro_rules! keywords {
    ($(#[$doc:meta])* $visibility:vis struct $name:ident { $($(#[$about:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        $visibility struct $name {
            $($(#[$about])* $field: $type,)*
        }

        impl FromPyObject<'_, '_> for $name {
            type Error = PyErr;

            fn extract(items: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
                Ok(Self { $($field: items.get_item(stringify!($field))?.extract()?,)* })
            }
        }
    };
}

pub(super) use keywords;
