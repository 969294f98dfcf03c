//! What a machine lacks to build the sandbox, and how to get it.

use std::{fs, path::Path};

use skillrein_core::base::text::shell_quote;

/// What to do about a sandbox that could not be built for this `cause`, a line at a time.
pub fn remedies(cause: &str) -> Vec<String> {
    let read = |path: &str| fs::read_to_string(path).unwrap_or_default().trim().to_owned();
    let exe = std::env::current_exe().unwrap_or_else(|_| "/usr/local/bin/skillrein".into());
    let in_container =
        ["/.dockerenv", "/run/.containerenv"].iter().any(|path| Path::new(path).exists());
    remedies_on(cause, &exe, in_container, read)
}

fn remedies_on(
    cause: &str,
    exe: &Path,
    in_container: bool,
    read: impl Fn(&str) -> String,
) -> Vec<String> {
    let release = read("/proc/sys/kernel/osrelease");
    let mut version = release.split(['.', '-']).map(|part| part.parse::<u32>().unwrap_or(0));
    // `mount_setattr` came with 5.12.
    let too_old = (version.next(), version.next()) < (Some(5), Some(12));
    let lines = if release.to_lowercase().contains("microsoft")
        && (too_old || cause.contains("overlay"))
    {
        "WSL needs version 2 and a current kernel. In PowerShell:\n  wsl --update\n  wsl --set-version DISTRO 2\n\
         Keep the project and SKILLREIN_HOME in the Linux file system (under ~), not under /mnt/c."
            .to_owned()
    } else if too_old {
        format!("Linux {release} is too old for the sandbox. Upgrade to 6.1 or later.")
    } else if in_container {
        "A container must be allowed namespaces and mounts, and needs a volume for skillrein's state:\n  \
         docker run --security-opt seccomp=unconfined --security-opt apparmor=unconfined \\\n    \
         --security-opt systempaths=unconfined -v skillrein:/skillrein -e SKILLREIN_HOME=/skillrein IMAGE"
            .to_owned()
    } else if read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1" {
        format!(
            "AppArmor restricts user namespaces, as Ubuntu does from 24.04. Allow them for skillrein alone:\n  \
             printf '%s\\n' 'abi <abi/4.0>,' {} | sudo tee /etc/apparmor.d/skillrein\n  \
             sudo apparmor_parser -r /etc/apparmor.d/skillrein",
            shell_quote(format_args!(
                "profile skillrein \"{}\" flags=(unconfined) {{ userns, }}",
                exe.display()
            ))
        )
    } else if read("/proc/sys/kernel/unprivileged_userns_clone") == "0" {
        "User namespaces are switched off:\n  sudo sysctl -w kernel.unprivileged_userns_clone=1"
            .to_owned()
    } else if read("/proc/sys/user/max_user_namespaces") == "0" {
        "User namespaces are switched off, as they also are inside skillrein's own sandbox:\n  \
         sudo sysctl -w user.max_user_namespaces=15000"
            .to_owned()
    } else if cause.contains("overlay") {
        "Staged writes need a file system that can hold an overlay's upper layer, such as ext4, XFS or\n\
         Btrfs, and not NFS, FUSE, another overlay or, before Linux 6.6, tmpfs.\n\
         Set SKILLREIN_HOME to a folder on one."
            .to_owned()
    } else {
        "Something forbids user namespaces or mounts here: look for a seccomp, SELinux or AppArmor\n\
         policy around this process."
            .to_owned()
    };
    lines.lines().map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_platform_gets_its_own_remedy() {
        let remedy = |release: &str, in_container, restricted: &str, cause| {
            let read = |path: &str| match path.rsplit('/').next() {
                Some("osrelease") => release.to_owned(),
                Some("apparmor_restrict_unprivileged_userns") => restricted.to_owned(),
                _ => String::new(),
            };
            remedies_on(cause, Path::new("/opt/my bin/skillrein"), in_container, read).join("\n")
        };
        let profile =
            r#"'profile skillrein "/opt/my bin/skillrein" flags=(unconfined) { userns, }'"#;
        assert!(remedy("6.8.0-31-generic", false, "1", "").contains(profile));
        assert!(remedy("6.8.0-31-generic", true, "1", "").contains("systempaths=unconfined"));
        assert!(remedy("4.4.0-19041-Microsoft", false, "", "").contains("wsl --set-version"));
        assert!(
            remedy("6.6.87.2-microsoft-standard-WSL2", false, "", "overlay").contains("/mnt/c")
        );
        assert!(remedy("5.4.0", false, "", "").contains("5.4.0 is too old"));
    }
}
