//! Name constraints on directory names (RFC 5280, 4.2.1.10), by which an authority limits the
//! subjects below it to, say, `O=Example`.

use der::{Any, Tag, Tagged};
use x509_cert::ext::pkix::constraints::name::GeneralSubtree;
use x509_cert::ext::pkix::name::{DirectoryString, GeneralName};
use x509_cert::ext::pkix::{NameConstraints, SubjectAltName};
use x509_cert::name::{Name, RelativeDistinguishedName};

use super::x509::Fields;
use crate::types::Arrange;

#[derive(Debug, Default)]
pub(super) struct DirectoryConstraints {
    /// If there are none, every name is permitted.
    permitted: Vec<Name>,
    excluded: Vec<Name>,
}

impl DirectoryConstraints {
    /// Also gives the constraints on other kinds of name, if there are any.
    pub(super) fn split(mut constraints: NameConstraints) -> (Self, Option<NameConstraints>) {
        let permitted = take_names(&mut constraints.permitted_subtrees);
        let excluded = take_names(&mut constraints.excluded_subtrees);
        let has_others =
            constraints.permitted_subtrees.is_some() || constraints.excluded_subtrees.is_some();
        (Self { permitted, excluded }, has_others.then_some(constraints))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.permitted.is_empty() && self.excluded.is_empty()
    }

    pub(super) fn allow(&self, certificate: &Fields) -> bool {
        let is_allowed = |name: &Name| {
            let is_under = |base: &Name| is_within(name, base);
            (self.permitted.is_empty() || self.permitted.iter().any(is_under))
                && !self.excluded.iter().any(is_under)
        };
        self.is_empty() || names_of(certificate).is_ok_and(|names| names.iter().all(is_allowed))
    }
}

/// A subtree with a minimum or a maximum, which RFC 5280 forbids, is left for webpki to refuse.
fn take_names(subtrees: &mut Option<Vec<GeneralSubtree>>) -> Vec<Name> {
    let mut names = Vec::new();
    for subtree in subtrees.take().into_iter().flatten() {
        match subtree {
            GeneralSubtree {
                base: GeneralName::DirectoryName(name),
                minimum: 0,
                maximum: None,
            } => {
                names.push(name);
            }
            other => subtrees.get_or_insert_default().push(other),
        }
    }
    names
}

/// The subject, unless it is empty, and the directory names among the alternative ones.
fn names_of(certificate: &Fields) -> der::Result<Vec<Name>> {
    let subject: Name = certificate.subject.decode_as()?;
    let mut names = Vec::from_iter((!subject.is_empty()).then_some(subject));
    for alternative in certificate.extension::<SubjectAltName>()?.unwrap_or_default().0 {
        if let GeneralName::DirectoryName(name) = alternative {
            names.push(name);
        }
    }
    Ok(names)
}

fn is_within(name: &Name, base: &Name) -> bool {
    name.len() >= base.len()
        && name.iter_rdn().zip(base.iter_rdn()).all(|(own, wanted)| is_same(own, wanted))
}

fn is_same(left: &RelativeDistinguishedName, right: &RelativeDistinguishedName) -> bool {
    let normal_form = |name: &RelativeDistinguishedName| {
        let mut parts = Vec::from_iter(name.iter().map(|part| (part.oid, normalize(&part.value))));
        parts.arrange();
        parts
    };
    normal_form(left) == normal_form(right)
}

/// Text is the same whatever its string type, case and spacing (RFC 5280, 7.1). Otherwise an
/// excluded name could be had by spelling it differently.
fn normalize(value: &Any) -> Result<String, Any> {
    let text = match value.tag() {
        Tag::Ia5String => String::from_utf8_lossy(value.value()).into_owned(),
        _ => DirectoryString::try_from(value).map_err(|_| value.clone())?.into(),
    };
    Ok(Vec::from_iter(text.split_whitespace()).join(" ").to_lowercase())
}
