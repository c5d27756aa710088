const [wrong, right, dataset, search, count] = ["filter", "right", "dataset", "search", "count"].map((id) =>
  document.getElementById(id),
);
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
      question.matches(wrong.value) &&
      question.matches(right.value) &&
      (!dataset.value || question.querySelector("[data-set]").dataset.set === dataset.value) &&
      words.every((word) => texts[index].includes(word))
    );
  });
  count.value = `${questions.filter((question) => !question.hidden).length} shown`;
}

for (const select of [wrong, right, dataset]) select.addEventListener("change", showMatches);
search.addEventListener("input", showMatches);
document.getElementById("finder").addEventListener("submit", (event) => event.preventDefault());
for (const link of document.querySelectorAll("a[data-wrong]")) {
  link.addEventListener("click", () => {
    wrong.value = `.failed-${link.dataset.wrong}`;
    right.value = `.passed-${link.dataset.right}`;
    dataset.value = link.dataset.set;
    search.value = "";
    showMatches();
  });
}
