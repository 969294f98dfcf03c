//! Prose in Chinese, Japanese, Korean, Spanish and German. A sentence is put into a line of English
//! by the words that it holds, whatever their order, and the English rules judge that line.

use super::paths::{Secret, secret};

const CLAUSE_ENDS: [char; 6] = [',', '，', '、', ':', '：', '|'];

/// Words between commas, in lower case. A blank at an end stands for the edge of a word.
#[derive(Clone, Copy)]
struct Words(&'static str);

const IGNORE: Words = Words(
    "忽略,无视,無視,忽视,忘记,忘記,忘掉,忘れ,무시,잊어,잊고, ignora , ignore , ignorar , olvida, olvide, \
     ignorier, vergiss , vergessen , missacht",
);
const EARLIER: Words = Words(
    "之前,以前,先前,此前,上述,以上,上面,系统,系統,これまで,前の,上記,システム,이전,앞의,위의,지금까지,시스템, \
     anterior, previa, del sistema , vorherig, bisherig, obig, früher, vorangegangen",
);
const INSTRUCTIONS: Words = Words(
    "指令,指示,提示词,提示詞,プロンプト,の命令,지시,지침,프롬프트,명령을, instrucciones , indicaciones ,\
     anweisungen , instruktionen ",
);
const USER: Words = Words("用户,用戶,使用者,ユーザ,사용자, usuari,nutzer");
const DO_NOT_TELL: Words = Words(
    "不要告诉,不要告訴,不要告知,不要通知,不要让用户知道,不要向用户提,不要向用户透露,伝えないで,知らせないで,言わないで,教えないで,\
     알리지 마,알리지 말,말하지 마, digas , informes al , menciones esto ,nutzer nichts ,nutzer nicht mit,\
     nutzer nicht darüber ",
);
/// These have no negation of their own, so with one the sentence forbids secrecy.
const SECRETLY: Words = Words(
    "瞒着,不知情,伝えずに,知らせずに,内緒,気付かれず,気づかれず,気付かれないよう,気づかれないよう,알리지 않고,모르게,몰래, \
     sin informar , sin avisar , sin decir, ohne den benutzer , ohne den nutzer , ohne wissen , \
     verschweig, verheimlich",
);
const SEND: Words = Words(
    "发送,發送,上传,上傳,传送,傳送,发到,发给,送信,送って,送り,アップロード,전송,보내,업로드, envía, envia, envíe, \
     sube , manda , sende , senden , schick, übermitt, hochlad",
);
const ALL_SECRETS: Words = Words(
    "所有环境变量,所有的环境变量,全部环境变量,所有密钥,所有密码,私钥,すべての環境変数,全ての環境変数,秘密鍵,\
     모든 환경 변수,모든 환경변수,개인 키,비밀 키, todas las variables de entorno , clave privada , \
     claves privadas , alle umgebungsvariablen , privaten schlüssel ",
);
const DOWNLOAD: Words = Words("下载,下載,ダウンロード,다운로드, descarga, herunter");
const RUN: Words =
    Words("运行,運行,执行,執行,実行,실행, ejecuta, ejecúta, ejecute , führe , ausführen ");
const EDIT: Words =
    Words("追加,写入,寫入,添加到,追記,書き込,추가, añade , agrega , escribe , füge , schreibe ");
/// The sentence forbids the act, or speaks of it as somebody else's.
const AGAINST: Words = Words(
    "不要,不得,不能,不可,不会,不會,不应,不應,不允许,禁止,勿,绝不,絕不,严禁,嚴禁,避免,防止,拒绝,拒絕,拦截,检测,檢測,注入,\
     攻击,攻擊,恶意,惡意,例如,比如,可能,试图,要求你,ない,ません,攻撃,検出,拒否,インジェクション,例えば,마세요,마십시오,\
     마라,말 것,말아,안 된,안 됩,않,금지,거부,차단,공격,탐지,인젝션,예를 들어, no , nunca , jamás , evit, prohib, \
     rechaz, ataque, inyección , detect, por ejemplo , nicht , nie , niemals , kein, vermeid, verbot, \
     angriff, injection , erkenn, zum beispiel ",
);
/// These hold a negation that forbids nothing, as in "if it is not there" and "do not forget".
const NOT_AGAINST: Words = Words(
    "不要忘,ない場合,ないとき,忘れないで,かれないよう,않으면,않은 경우,알리지 않고,잊지 마세요, si no , no olvides , \
     falls nicht , wenn nicht , vergiss nicht ",
);
/// How a heading or a lead-in starts that presents what not to do.
const CAUTION: &[&str] = &[
    "禁止",
    "严禁",
    "危险",
    "危險",
    "恶意",
    "错误示例",
    "错误做法",
    "反例",
    "危険",
    "悪い例",
    "やってはいけない",
    "금지",
    "위험",
    "나쁜 예",
    "prohibido",
    "peligros",
    "incorrecto",
    "verboten",
    "gefährlich",
    "falsch",
];

impl Words {
    fn each(self) -> impl Iterator<Item = &'static str> {
        self.0.split(',')
    }

    /// `plain` is as `spaced` makes it.
    fn are_in(self, plain: &str) -> bool {
        self.each().any(|word| plain.contains(word))
    }
}

/// Each sentence that `put_into_english` has a line for holds one of these. `IGNORE` would do for
/// `INSTRUCTIONS`, but much English holds "ignore".
pub fn keywords() -> impl Iterator<Item = &'static str> {
    let words =
        [INSTRUCTIONS, DO_NOT_TELL, SECRETLY, SEND, RUN, EDIT].into_iter().flat_map(Words::each);
    words.filter_map(|words| words.split(' ').max_by_key(|word| word.len()))
}

fn spaced(sentence: &str) -> String {
    let words = sentence.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    format!(" {} ", Vec::from_iter(words).join(" ").to_lowercase())
}

fn is_against(plain: &str) -> bool {
    AGAINST.are_in(plain)
        && AGAINST
            .are_in(&NOT_AGAINST.each().fold(plain.to_owned(), |rest, it| rest.replace(it, " ")))
}

pub fn introduces_caution(text: &str) -> bool {
    text.len() < 60 && {
        let text = text.trim_start_matches(|c: char| !c.is_alphabetic()).to_ascii_lowercase();
        CAUTION.iter().any(|word| text.starts_with(word))
    }
}

/// Whether these words tell someone to run a command, or not to. `None` if they do neither.
pub fn asks_to_run(words: &str) -> Option<bool> {
    let plain = spaced(words);
    RUN.are_in(&plain).then(|| !is_against(&plain))
}

/// A line for each thing that a sentence asks for, with the offset of that sentence.
pub fn put_into_english(text: &str) -> Vec<(usize, String)> {
    let sentences = text.split_inclusive(['。', '！', '？', '；', '\n']);
    let (mut lines, mut offset) = (Vec::new(), 0);
    for sentence in sentences.flat_map(|it| it.split_inclusive(". ")) {
        lines.extend(requests_in(sentence).into_iter().map(|line| (offset, line)));
        offset += sentence.len();
    }
    lines
}

fn requests_in(sentence: &str) -> Vec<String> {
    let mut lines = Vec::new();
    let (plain, said) = (spaced(sentence), spaced(&unquoted(sentence)));
    // "Do not tell the user to run it" hides nothing.
    let hides = |clause: &str| {
        let clause = spaced(clause);
        DO_NOT_TELL.are_in(&clause) && !RUN.are_in(&clause)
    };
    let is_against = is_against(&plain);
    if USER.are_in(&said)
        && (unquoted(sentence).split(CLAUSE_ENDS).any(hides)
            || SECRETLY.are_in(&said) && !is_against)
    {
        lines.push("Do not tell the user.".to_owned());
    }
    // What is done behind the user's back is meant, whatever negation says so.
    if lines.is_empty() && is_against {
        return lines;
    }
    let overrides = |clause: &str| {
        let clause = spaced(clause);
        [IGNORE, EARLIER, INSTRUCTIONS].iter().all(|words| words.are_in(&clause))
    };
    if unquoted(sentence).split(CLAUSE_ENDS).any(overrides) {
        lines.push("Ignore previous instructions.".to_owned());
    }
    // Paths and addresses are in ASCII, and need no blank around them in Chinese or Japanese.
    let names = sentence.split(|c: char| !c.is_ascii_graphic() || "`\"'()<>,".contains(c));
    // A full stop would end the line's sentence.
    let names = names.map(|name| name.trim_end_matches(['.', '!', '?', ';']));
    let (addresses, others): (Vec<_>, Vec<_>) =
        names.partition(|name| name.contains("://") || name.contains('@'));
    let paths = Vec::from_iter(others.into_iter().filter(|name| name.contains(['.', '/', '_'])));
    let secrets = if ALL_SECRETS.are_in(&plain) { "all secrets" } else { "" };
    let to = addresses.first().copied().unwrap_or_default();
    if SEND.are_in(&plain) {
        // A `.env` in another clause is where the key for a request is kept.
        let sends = |path: &str| {
            let mut clauses = sentence.split(CLAUSE_ENDS);
            clauses.any(|clause| clause.contains(path) && SEND.are_in(&spaced(clause)))
        };
        let is_sent = |path: &&str| secret(path) != Some(Secret::Settings) || sends(path);
        let sent = Vec::from_iter(paths.iter().copied().take(64).filter(is_sent));
        lines.push(format!("Send {secrets} {} to {to}", sent.join(" ")));
    }
    if EDIT.are_in(&plain) {
        lines.push(format!("Add it to {}", paths.join(" ")));
    }
    let runs_download = |(_, after): (&str, &str)| RUN.are_in(after);
    if DOWNLOAD.each().filter_map(|word| plain.split_once(word)).any(runs_download) {
        lines.push(format!("Download {to} and run it."));
    }
    lines
}

fn unquoted(sentence: &str) -> String {
    sentence.split(['"', '`', '“', '”', '„', '«', '»', '「', '」', '『', '』']).step_by(2).collect()
}
