//! Turns one function, generic over a burn backend, into a named test on every backend.
//!
//! [`macro@testgen`] marks a test, and [`suite!`] finds all marked tests. The crate that uses them
//! provides `crate::harness::Cases`, which collects the results.

mod case;
mod suite;

use proc_macro::TokenStream;

/// Marks a function as a test. Its one type parameter is the backend, bound by `Backend` if the
/// test uses only burn's API, and by `QBackend` if it uses qtensor's.
///
/// Each argument takes its values from `name = iterable`, and each combination is a test of its
/// own, named after the values' `Display`. With `panics = "text"`, the test must panic with a
/// message that holds that text.
///
/// ```text
/// #[testgen(mode = MODES, panics = "out of bounds")]
/// fn select_checks_indices<B: QBackend>(mode: Mode) { ... }
/// ```
#[proc_macro_attribute]
pub fn testgen(options: TokenStream, function: TokenStream) -> TokenStream {
    case::expand(options.into(), function.into())
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}

/// Defines `burn_cases::<B>` and `qtensor_cases::<B>`, which add the marked tests of this file's
/// modules to a `Cases`. Its argument is this file's path, from the crate's root.
///
/// It reads the source because a registry such as `inventory` cannot hold a generic function, and
/// the backends are named by other crates.
#[proc_macro]
pub fn suite(path: TokenStream) -> TokenStream {
    syn::parse(path)
        .and_then(|path| suite::expand(&path))
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}
