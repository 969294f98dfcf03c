//! SkillFS: the decision protocol as provider and as file system.
