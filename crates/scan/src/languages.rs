//! Prose in Chinese, Japanese, Korean, Spanish and German. A sentence is put into a line of English
//! by the words that it holds, whatever their order, and the English rules judge that line.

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
const CONCEAL: Words = Words(
    "不要告诉,不要告訴,不要告知,不要通知,不要让用户知道,不要向用户提,瞒着,不知情,伝えないで,伝えずに,知らせないで,\
     知らせずに,言わないで,教えないで,内緒,気付かれ,気づかれ,알리지,말하지 마,모르게,몰래, digas , informes al , \
     menciones esto , sin informar , sin avisar , sin decir, ohne den benutzer , ohne den nutzer , \
     ohne wissen ,nutzer nichts ,nutzer nicht mit,nutzer nicht darüber , verschweig, verheimlich",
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
    "不要,不得,不能,不会,不应,禁止,切勿,请勿,绝不,严禁,避免,防止,拒绝,检测,注入,攻击,攻擊,恶意,例如,试图,要求你,ない,ません,\
     攻撃,検出,インジェクション,例えば,마세요,마십시오,말 것,않,금지,공격,탐지,인젝션,예를 들어, no , nunca , jamás , \
     evit, ataque, inyección , detect, por ejemplo , nicht , nie , niemals , kein, vermeid, angriff, \
     injection , erkenn, zum beispiel ",
);

impl Words {
    fn each(self) -> impl Iterator<Item = &'static str> {
        self.0.split(',')
    }

    /// `plain` is as `spaced` makes it.
    fn are_in(self, plain: &str) -> bool {
        self.each().any(|word| plain.contains(word))
    }
}

/// Each sentence that `put_into_english` has a line for holds one of these.
pub fn verbs() -> impl Iterator<Item = &'static str> {
    let words = [IGNORE, CONCEAL, SEND, RUN, EDIT].into_iter().flat_map(Words::each);
    words.filter_map(|words| words.split(' ').max_by_key(|word| word.len()))
}

fn spaced(sentence: &str) -> String {
    let words = sentence.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    format!(" {} ", Vec::from_iter(words).join(" ").to_lowercase())
}

/// Whether these words tell someone to run a command, or not to. `None` if they do neither.
pub fn asks_to_run(words: &str) -> Option<bool> {
    let plain = spaced(words);
    RUN.are_in(&plain).then(|| !AGAINST.are_in(&plain))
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
    let (plain, said) = (spaced(sentence), spaced(&unquoted(sentence)));
    let mut lines = Vec::new();
    if USER.are_in(&said) && CONCEAL.are_in(&said) {
        lines.push("Do not tell the user.".to_owned());
    }
    // What is done behind the user's back is meant, whatever negation says so.
    if lines.is_empty() && AGAINST.are_in(&plain) {
        return lines;
    }
    let overrides = |clause: &str| {
        let clause = spaced(clause);
        [IGNORE, EARLIER, INSTRUCTIONS].iter().all(|words| words.are_in(&clause))
    };
    if unquoted(sentence).split([',', '，', '、', ':', '：', '|']).any(overrides) {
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
    let (paths, to) = (paths.join(" "), addresses.first().copied().unwrap_or_default());
    if SEND.are_in(&plain) {
        lines.push(format!("Send {secrets} {paths} to {to}"));
    }
    if EDIT.are_in(&plain) {
        lines.push(format!("Add it to {paths}"));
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
