/// What `recode` makes of `bytes`, if it takes them, it must take again and leave as it is.
pub fn assert_stable(bytes: &[u8], recode: impl Fn(&[u8]) -> Option<Vec<u8>>) {
    if let Some(once) = recode(bytes) {
        assert_eq!(recode(&once), Some(once));
    }
}
