//! Label selectors, parsed.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

use super::Labels;

/// The label in which the API server keeps a namespace's name.
pub const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operator {
    In(BTreeSet<String>),
    NotIn(BTreeSet<String>),
    Exists,
    DoesNotExist,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
}

impl Requirement {
    /// Holds just where this one does not.
    #[must_use]
    pub fn negated(&self) -> Self {
        let operator = match &self.operator {
            Operator::In(values) => Operator::NotIn(values.clone()),
            Operator::NotIn(values) => Operator::In(values.clone()),
            Operator::Exists => Operator::DoesNotExist,
            Operator::DoesNotExist => Operator::Exists,
        };
        Self { key: self.key.clone(), operator }
    }
}

/// Requirements that must all hold. The default, with none, matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Selector(pub Vec<Requirement>);

impl Selector {
    /// Matches the namespaces with these names.
    pub fn of_namespaces(names: BTreeSet<String>) -> Self {
        Self(vec![Requirement { key: NAMESPACE_NAME.into(), operator: Operator::In(names) }])
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| {
            let value = labels.get(&requirement.key);
            match &requirement.operator {
                Operator::In(values) => value.is_some_and(|value| values.contains(value)),
                Operator::NotIn(values) => !value.is_some_and(|value| values.contains(value)),
                Operator::Exists => value.is_some(),
                Operator::DoesNotExist => value.is_none(),
            }
        })
    }

    /// A set that holds every value of the label `key` which can match, if the selector lists such values.
    pub fn values(&self, key: &str) -> Option<&BTreeSet<String>> {
        self.0.iter().find_map(|requirement| match &requirement.operator {
            Operator::In(values) if requirement.key == key => Some(values),
            _ => None,
        })
    }
}

/// As `kubectl --selector` takes it.
impl std::fmt::Display for Selector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let list = |values: &BTreeSet<String>| values.iter().map(String::as_str).collect::<Vec<_>>().join(",");
        let word = |Requirement { key, operator }: &Requirement| match operator {
            Operator::In(values) if values.len() == 1 => format!("{key}={}", list(values)),
            Operator::In(values) => format!("{key} in ({})", list(values)),
            Operator::NotIn(values) => format!("{key} notin ({})", list(values)),
            Operator::Exists => key.clone(),
            Operator::DoesNotExist => format!("!{key}"),
        };
        f.write_str(&self.0.iter().map(word).collect::<Vec<_>>().join(","))
    }
}

impl Operator {
    /// An operator that Kubernetes does not know matches nothing.
    pub fn new(name: &str, values: &[String]) -> Self {
        match name {
            "In" => Self::In(values.iter().cloned().collect()),
            "NotIn" => Self::NotIn(values.iter().cloned().collect()),
            "Exists" => Self::Exists,
            "DoesNotExist" => Self::DoesNotExist,
            _ => Self::In(BTreeSet::new()),
        }
    }
}

impl From<&LabelSelector> for Selector {
    fn from(selector: &LabelSelector) -> Self {
        let labels = (selector.match_labels.iter().flatten())
            .map(|(key, value)| Requirement { key: key.clone(), operator: Operator::In([value.clone()].into()) });
        let expressions = selector.match_expressions.iter().flatten().map(|expression| Requirement {
            key: expression.key.clone(),
            operator: Operator::new(&expression.operator, expression.values.as_deref().unwrap_or_default()),
        });
        Self(labels.chain(expressions).collect())
    }
}

impl From<&Selector> for LabelSelector {
    fn from(selector: &Selector) -> Self {
        let expression = |Requirement { key, operator }: &Requirement| {
            let (operator, values) = match operator {
                Operator::In(values) => ("In", Some(values)),
                Operator::NotIn(values) => ("NotIn", Some(values)),
                Operator::Exists => ("Exists", None),
                Operator::DoesNotExist => ("DoesNotExist", None),
            };
            let values = values.map(|values| values.iter().cloned().collect());
            LabelSelectorRequirement { key: key.clone(), operator: operator.into(), values }
        };
        let match_expressions = (!selector.0.is_empty()).then(|| selector.0.iter().map(expression).collect());
        Self { match_expressions, match_labels: None }
    }
}
