//! Someone at another terminal, who answers a session's questions and counts them.

use std::{
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use skillrein_core::base::home::Home;
use skillrein_runtime::broker::{Inbox, Reply, Watch};

use crate::support::World;

/// The answers to ordinary work, from the one that lasts longest.
const PREFERRED: [&str; 6] = ["p", "a", "r", "s", "f", "y"];

pub struct Question {
    pub text: String,
    pub is_publication: bool,
}

#[derive(Default)]
pub struct Answers {
    pub refuses: bool,
    pub asked: Vec<Question>,
}

pub struct Person {
    answers: Arc<Mutex<Answers>>,
    _watch: Watch,
}

impl Person {
    pub fn new(w: &World) -> Self {
        let inbox =
            Inbox::new(&Home { user: w.home.clone(), config: w.config(), state: w.state() });
        let person = Self { answers: Arc::default(), _watch: inbox.watch().unwrap() };
        let answers = Arc::downgrade(&person.answers);
        thread::spawn(move || {
            while let Some(answers) = answers.upgrade() {
                answer(&inbox, &mut answers.lock().unwrap());
                thread::sleep(Duration::from_millis(20));
            }
        });
        person
    }

    pub fn answers(&self) -> Arc<Mutex<Answers>> {
        self.answers.clone()
    }
}

fn answer(inbox: &Inbox, answers: &mut Answers) {
    for question in inbox.open_questions().unwrap() {
        let is_publication = question.prompt.calls.iter().any(|it| it.starts_with("publish"));
        let keys = if is_publication { &["y"][..] } else { &PREFERRED };
        let key = keys.iter().find(|key| !answers.refuses && question.choice(key).is_some());
        let text = format!("{}\n  answered: {key:?}", question.lines().join("\n"));
        answers.asked.push(Question { text, is_publication });
        let reply = Reply { choice: key.map(|it| (*it).to_owned()), ..Reply::default() };
        inbox.answer(&question, &reply).unwrap();
    }
}
