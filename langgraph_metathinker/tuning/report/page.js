// Each option's value is a CSS selector that a question must match.
const finder = document.getElementById("finder");
const search = document.getElementById("search");
const selects = [...finder.querySelectorAll("select")];
const questions = [...document.querySelectorAll(".question")];
let texts; // read at the first search, as a page may have thousands of questions

function showMatches() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  if (words.length) {
    texts ??= questions.map((question) =>
      [...question.querySelectorAll("pre, .searched")].map((part) => part.textContent).join(" ").toLowerCase(),
    );
  }
  questions.forEach((question, index) => {
    question.hidden = !(
      selects.every((select) => question.matches(select.value)) && words.every((word) => texts[index].includes(word))
    );
  });
  document.getElementById("count").value = `${questions.filter((question) => !question.hidden).length} shown`;
}

finder.addEventListener("input", showMatches);
finder.addEventListener("submit", (event) => event.preventDefault());
// A link names an option for some of the selects, by their ids.
for (const link of document.querySelectorAll("a.find")) {
  link.addEventListener("click", () => {
    for (const select of selects) select.value = link.dataset[select.id] || "*";
    search.value = "";
    showMatches();
  });
}
