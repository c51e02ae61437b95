//! Changing feature levels, and what they allow.

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use crate::ids::Version;
use crate::metadata::feature::{DYNAMIC_QUORUM_LEVEL, SCRAM_LEVEL};
use crate::metadata::{Feature, Image, Record, Refusal};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Direction {
    Up,
    Down,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct FeatureUpdate {
    pub(crate) feature: Feature,
    pub(crate) level: i16,
    pub(crate) direction: Direction,
}

pub(super) fn check_scram(image: &Image) -> Result<(), Refusal> {
    match image.feature_level(Feature::MetadataVersion) {
        SCRAM_LEVEL.. => Ok(()),
        _ => Err(Refusal::new(ResponseError::UnsupportedVersion, "SCRAM needs metadata.version 3.5-IV2 or later")),
    }
}

/// All of them, or none.
pub(super) fn update(image: &Image, updates: &[FeatureUpdate]) -> Result<Vec<Record>, Refusal> {
    let invalid = |message: String| Err(Refusal::new(ResponseError::InvalidUpdateVersion, message));
    let mut records = Vec::new();
    for &FeatureUpdate { feature, level, direction } in updates {
        let (name, supported, present) = (feature.name(), feature.supported(), image.feature_level(feature));
        if !supported.contains(&level) {
            return invalid(format!("{name} has the levels {} to {} here", supported.start(), supported.end()));
        } else if level != present && (level > present) != (direction == Direction::Up) {
            return invalid(format!("{name} is at level {present}, so {level} lies in the other direction"));
        } else if level != present {
            records.push(Record::FeatureLevel(feature, level, Version(image.version.0 + 1)));
        }
    }
    let mut after = image.clone();
    after.apply(&records);
    if after.feature_level(Feature::KraftVersion) > 0
        && after.feature_level(Feature::MetadataVersion) < DYNAMIC_QUORUM_LEVEL
    {
        invalid("kraft.version 1 needs metadata.version 3.9-IV0 or later".to_owned())
    } else if after.credentials().next().is_some() && check_scram(&after).is_err() {
        invalid("that level would lose the SCRAM credentials; delete them first".to_owned())
    } else {
        Ok(records)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::Direction::*;
    use super::Feature::*;
    use super::*;
    use crate::metadata::{ScramCredential, ScramMechanism};

    fn carry_out(image: &mut Image, updates: &[(Feature, i16, Direction)]) -> bool {
        let updates: Vec<_> =
            updates.iter().map(|&(feature, level, direction)| FeatureUpdate { feature, level, direction }).collect();
        update(image, &updates).map(|records| image.apply(&records)).is_ok()
    }

    #[test]
    fn a_level_moves_only_in_the_stated_direction_and_within_what_depends_on_it() {
        let mut image = Image::default();
        assert!(!carry_out(&mut image, &[(KraftVersion, 0, Up)]) && !carry_out(&mut image, &[(KraftVersion, 2, Up)]));
        assert!(!carry_out(&mut image, &[(MetadataVersion, 20, Down)]));
        assert!(carry_out(&mut image, &[(MetadataVersion, 10, Down), (KraftVersion, 0, Down)]));
        assert!(check_scram(&image).is_err() && image.features_epoch() == image.version);
        assert!(carry_out(&mut image, &[(MetadataVersion, 11, Up)]) && check_scram(&image).is_ok());

        let credential = ScramCredential { salt: vec![1], iterations: 4096, stored_key: vec![2], server_key: vec![3] };
        image.apply(&[Record::Scram("al".to_owned(), ScramMechanism::Sha256, Some(Arc::new(credential)))]);
        assert!(!carry_out(&mut image, &[(MetadataVersion, 10, Down)]));
    }
}
