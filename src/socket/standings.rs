use super::{
    failure::{Code, Failure},
    request::Standings,
    session::{Outcome, Session},
};

impl Session<'_> {
    pub fn standings(&mut self, _: Standings) -> Outcome<Standings> {
        Err(Failure::new(Code::UnknownOp, "not built yet"))
    }
}
