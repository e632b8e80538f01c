//! One test: checks its function, and writes the function that lists its cases.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::{
    Error, FnArg, Ident, ItemFn, MetaNameValue, Pat, Result, ReturnType, Signature, Token,
    TypeParamBound,
};

/// The name of the function that lists a test's cases.
pub fn lister(test: &Ident) -> Ident {
    format_ident!("{test}_cases")
}

/// The bound of a test's backend: `Backend` or `QBackend`.
pub fn bound(signature: &Signature) -> Result<&Ident> {
    let generics = &signature.generics;
    let mut bounds = generics.type_params().flat_map(|param| &param.bounds);
    if generics.params.len() == 1
        && generics.where_clause.is_none()
        && let (Some(TypeParamBound::Trait(bound)), None) = (bounds.next(), bounds.next())
        && let Some(name) =
            bound.path.get_ident().filter(|name| *name == "Backend" || *name == "QBackend")
    {
        return Ok(name);
    }
    let message = "a test has one type parameter: `<B: Backend>` or `<B: QBackend>`";
    Err(if generics.params.is_empty() {
        Error::new_spanned(&signature.ident, message)
    } else {
        Error::new_spanned(generics, message)
    })
}

pub fn expand(options: TokenStream, function: TokenStream) -> Result<TokenStream> {
    let function: ItemFn = syn::parse2(function)?;
    let signature = &function.sig;
    let bound = bound(signature)?;
    if let ReturnType::Type(_, result) = &signature.output {
        return Err(Error::new_spanned(result, "a test returns nothing: it fails by panicking"));
    }
    if let Some(keyword) = signature.asyncness {
        return Err(Error::new_spanned(keyword, "a test cannot be async"));
    }

    let mut options: Vec<_> = Punctuated::<MetaNameValue, Token![,]>::parse_terminated
        .parse2(options)?
        .into_iter()
        .collect();
    let mut take = |name: &Ident| {
        let index = options.iter().position(|option| option.path.is_ident(name))?;
        Some(options.remove(index).value)
    };
    let panics = take(&format_ident!("panics")).map_or(quote!(None), |text| quote!(Some(#text)));
    let mut ranges = Vec::new();
    for argument in &signature.inputs {
        let name = if let FnArg::Typed(typed) = argument
            && let Pat::Ident(name) = &*typed.pat
        {
            &name.ident
        } else {
            return Err(Error::new_spanned(argument, "a test's argument is a plain name"));
        };
        let missing = || {
            Error::new_spanned(
                name,
                format!("give `{name}` its values: `#[testgen({name} = ...)]`"),
            )
        };
        ranges.push((name, take(name).ok_or_else(missing)?));
    }
    if let Some(extra) = options.first() {
        return Err(Error::new_spanned(
            &extra.path,
            "this is repeated, or is neither `panics` nor an argument of the test",
        ));
    }

    let (test, lister) = (&signature.ident, lister(&signature.ident));
    let names: Vec<_> = ranges.iter().map(|(name, _)| name).collect();
    let add = quote! {
        cases.add(&[&stringify!(#test), #(&#names),*], #panics, move || #test::<B>(#(#names),*));
    };
    let body = ranges
        .iter()
        .rev()
        .fold(add, |body, (name, values)| quote!(for #name in #values { #body }));
    Ok(quote! {
        #function

        pub(crate) fn #lister<B: #bound>(cases: &mut crate::harness::Cases) {
            #body
        }
    })
}
