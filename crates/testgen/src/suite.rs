//! Finds the marked tests in a file's modules.

use std::collections::HashMap;
use std::path::Path;

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Attribute, Error, Item, LitStr, Result};

use crate::case;

/// The file that a module's `#[path]` names.
fn path_of(attributes: &[Attribute]) -> Option<String> {
    let attribute = attributes.iter().find(|it| it.path().is_ident("path"))?;
    let value = &attribute.meta.require_name_value().ok()?.value;
    Some(syn::parse2::<LitStr>(quote!(#value)).ok()?.value())
}

pub fn expand(path: &LitStr) -> Result<TokenStream> {
    let root =
        Path::new(&std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default()).join(path.value());
    let items = |file: &Path| {
        let source = std::fs::read_to_string(file).map_err(|error| {
            Error::new(path.span(), format!("cannot read {}: {error}", file.display()))
        })?;
        // The compiler reports a syntax error better, in its own file.
        Ok::<_, Error>(syn::parse_file(&source).map_or(Vec::new(), |file| file.items))
    };
    let (mut for_burn, mut for_qtensor) = (Vec::new(), Vec::new());
    let mut modules = HashMap::new();
    for item in items(&root)? {
        let Item::Mod(syn::ItemMod { ident: module, content, attrs, .. }) = item else { continue };
        let content = match content {
            Some((_, items)) => items,
            None => items(
                &root.with_file_name(path_of(&attrs).unwrap_or_else(|| format!("{module}.rs"))),
            )?,
        };
        for item in content {
            let Item::Fn(function) = item else { continue };
            let is_marked = function.attrs.iter().any(|attribute| {
                attribute.path().segments.last().is_some_and(|it| it.ident == "testgen")
            });
            // The attribute reports a wrong signature itself.
            let Some(bound) = case::bound(&function.sig).ok().filter(|_| is_marked) else {
                continue;
            };
            let test = &function.sig.ident;
            if let Some(other) = modules.insert(test.clone(), module.clone()) {
                return Err(Error::new(
                    path.span(),
                    format!("both `{other}` and `{module}` have a test named `{test}`"),
                ));
            }
            let lister = case::lister(test);
            let group = if bound == "Backend" { &mut for_burn } else { &mut for_qtensor };
            group.push(quote!(#module::#lister::<B>(cases);));
        }
    }
    Ok(quote! {
        /// Adds the tests that use only burn's API.
        pub fn burn_cases<B: Backend>(cases: &mut crate::harness::Cases) {
            #(#for_burn)*
        }

        /// Adds the tests that use qtensor's API.
        pub fn qtensor_cases<B: QBackend>(cases: &mut crate::harness::Cases) {
            #(#for_qtensor)*
        }
    })
}
